import { quote } from '../../channels/command-fields.js';
import type { WritClient } from '../../client/client.js';
import type { AgentPreset } from '../../config/agents.js';
import { WritError } from '../../shared/errors.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import { describe, printLines, write } from '../print.js';
import { submitAndStream } from '../submit-and-wait.js';

export interface InstallOptions {
  template?: string;
  image?: string;
  isolation?: string;
  update?: boolean;
}

/** Enough for CLIs that are native programs of several hundred megabytes. */
const INSTALL_BUDGET = { cpu: 2, memoryMb: 2048, diskMb: 4096, egressMb: 2048 };

/**
 * Returns the template that has the agent's CLI, and builds it on first use. The template's name has a hash of
 * what it was built from, so a changed preset or base is installed afresh.
 */
export async function agentTemplate(
  client: WritClient,
  name: string,
  preset: AgentPreset,
  { template, image, isolation, update }: InstallOptions,
): Promise<string | undefined> {
  const setup = setupOf(preset);
  if (setup.length === 0) return template;
  const references = (await client.listTemplates()).map(({ templateRef }) => templateRef);
  const environment = {
    templateRef: template && (latest(references, template) ?? template),
    imageRef: image,
    isolation,
  };
  const templateName = `agent-${name}-${fingerprintOf({ setup, environment }).slice(0, 8)}`;
  const built = latest(references, templateName);
  if (built && !update) return built;

  await printLines(
    [`writ: installing ${preset.package ?? name}. Later runs start without this step.`],
    'stderr',
  );
  const request: JsonObject = {
    actionType: 'template',
    actionPayload: { name: templateName, setup },
    environment: { ...environment, network: { mode: 'allowlist', allow: ['npm'] } },
    resourceBudget: INSTALL_BUDGET,
  };
  const observation = await submitAndStream(client, request, { write: (_, bytes) => write('stderr', bytes) });
  if (!observation.error) return String(observation.result?.templateRef);
  await printLines([`writ: ${describe(observation).join('\n')}`], 'stderr');
  throw new WritError(
    'provision_failed',
    `The agent ${name} was not installed. Fix the cause above, or set agents.${name}.package in writ.yaml.`,
  );
}

function setupOf({ package: spec, setup }: AgentPreset): string[] {
  // npm's cache goes to /tmp, which a template does not keep.
  const install = spec && `npm install --global --no-fund --cache /tmp/npm-cache ${quote(spec)}`;
  return [install, setup].filter((step) => step !== undefined);
}

/** The highest version of the template with this name, as `NAME@VERSION`. */
function latest(references: string[], name: string): string | undefined {
  const versions = references.flatMap((one) => (one.startsWith(`${name}@`) ? Number(one.split('@')[1]) : []));
  return versions.length > 0 ? `${name}@${Math.max(...versions)}` : undefined;
}
