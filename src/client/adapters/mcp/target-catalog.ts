import { hasCode, WritError } from '../../../shared/errors.js';
import { sha256 } from '../../../shared/fingerprint.js';
import type { JsonObject } from '../../../shared/json.js';
import { countOf } from '../../../shared/text.js';
import { capabilityNameOf, type TargetDetails, type TargetListing } from '../../../shared/tools.js';
import type { WritClient } from '../../client.js';
import { targetTool } from './target-tool.js';
import type { WritTool } from './tool.js';

/** The longest tool name that the model APIs accept. */
const NAME_LENGTH = 64;
const HASH_LENGTH = 8;

/**
 * Gives each tool the name TARGET_TOOL, in the characters that every client accepts. A name that is too long, or that
 * two tools would share, ends in a hash of the tool's full name.
 */
function servedNamesOf(capabilities: string[]): Map<string, string> {
  const plainOf = (capability: string): string => capability.replace(/[^\w-]/g, '_');
  const counts = new Map<string, number>();
  for (const name of capabilities.map(plainOf)) counts.set(name, (counts.get(name) ?? 0) + 1);
  return new Map(
    capabilities.map((capability) => {
      const plain = plainOf(capability);
      if (plain.length <= NAME_LENGTH && counts.get(plain) === 1) return [capability, plain];
      const stem = plain.slice(0, NAME_LENGTH - HASH_LENGTH - 1);
      return [capability, `${stem}_${sha256(capability).slice(0, HASH_LENGTH)}`];
    }),
  );
}

/** The tools of the targets that `writ mcp --tools` names. All sessions of a process share one catalog. */
export class TargetCatalog {
  #latest?: Promise<WritTool[]>;
  #isLoading = false;
  readonly #reported = new Set<string>();

  private constructor(
    private readonly client: WritClient,
    private readonly targets: TargetListing[],
    private readonly identity: JsonObject,
    private readonly report: (message: string) => void,
  ) {}

  /** Throws unless every name is a target with tools. `report` gets what the operator should know. */
  static async open(
    client: WritClient,
    names: string[],
    identity: JsonObject,
    report: (message: string) => void,
  ): Promise<TargetCatalog> {
    const usable = names.length > 0 ? (await client.targets.list()).filter(({ toolsFrom }) => toolsFrom) : [];
    const unknown = names.find((name) => !usable.some((target) => target.name === name));
    if (unknown !== undefined)
      throw new WritError(
        'invalid_request',
        `--tools: no target with tools is named "${unknown}" (there are: ${usable.map(({ name }) => name).join(', ') || 'none'}). Give a target \`mcp\` or \`openapi\` in writ.yaml, and run \`writ up\`.`,
      );
    return new TargetCatalog(
      client,
      usable.filter(({ name }) => names.includes(name)),
      identity,
      report,
    );
  }

  /** Asks the targets for their tools, unless that is already under way. */
  refresh(): Promise<WritTool[]> {
    if (this.#latest && this.#isLoading) return this.#latest;
    this.#isLoading = true;
    const loading = this.#load().finally(() => {
      this.#isLoading = false;
    });
    loading.catch(() => {
      this.#latest = undefined;
    });
    this.#latest = loading;
    return loading;
  }

  /** The tools of the last refresh. A call needs no newer list, because Writ checks each call against its pin. */
  latest(): Promise<WritTool[]> {
    return this.#latest ?? this.refresh();
  }

  async #load(): Promise<WritTool[]> {
    const read = (target: TargetListing): Promise<TargetDetails[]> =>
      this.#read(target).then(
        (details) => [details],
        (error) => {
          // One unusable OpenAPI document must not take the other targets' tools away.
          if (!hasCode(error, 'invalid_config')) throw error;
          this.report(`${target.name}: ${error.message}`);
          return [];
        },
      );
    const targets = (await Promise.all(this.targets.map(read))).flat();
    // Name the held tools too, so that holding one tool back does not rename another with a colliding name.
    const names = servedNamesOf(
      targets.flatMap(({ name, tools, held }) =>
        [...tools, ...held].map((tool) => capabilityNameOf(name, tool.name)),
      ),
    );
    return targets.flatMap(({ tools, toolsFrom }) =>
      tools.map((tool) => targetTool(String(names.get(tool.capability)), tool, toolsFrom === 'openapi')),
    );
  }

  async #read({ name, toolsFrom }: TargetListing): Promise<TargetDetails> {
    const { targets } = this.client;
    const listed = toolsFrom === 'mcp' ? await targets.refresh(name, this.identity) : undefined;
    const details = listed ?? (await targets.get(name));
    const { held, skipped, warnings } = details;
    const failure = listed?.listing.error;
    const messages = [
      failure && `its tools could not be listed. ${failure.code}: ${failure.message}`,
      held.length > 0 &&
        `${countOf(held.length, 'new or changed tool')} held back; review with \`writ target accept ${name}\``,
      skipped.length > 0 &&
        `${countOf(skipped.length, 'tool')} skipped; \`writ target test ${name}\` says why`,
      ...warnings,
    ].flatMap((message) => (message ? [`${name}: ${message}`] : []));
    for (const message of messages) if (!this.#reported.has(message)) this.report(message);
    // A failure's message may differ each time, so it is not remembered.
    for (const message of messages.slice(failure ? 1 : 0)) this.#reported.add(message);
    return details;
  }
}
