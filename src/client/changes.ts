import { type ChangeSet, whySkipped, whyWithheld, withheldVersionOf } from '../shared/changes/change-set.js';
import { changesUnavailable } from '../shared/changes/errors.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import type { WritClient } from './client.js';
import { execute, resultOf } from './execute.js';
import { send, sendForJson } from './transport.js';

/** Whose changes to read. A plain id is an environment's if there is such an environment, and else an operation's. */
export type ChangeSource = string | { environmentId: string } | { operationId: string };

export interface ChangesOptions {
  /** Runs the `diff` operation that a running environment needs. By default, it is submitted as it is. */
  send?(request: JsonObject): Promise<Pick<Observation, 'operationId' | 'error'>>;
}

export interface DiffOptions extends ChangesOptions {
  /** Whether the patch holds the content of binary files, which `git apply` needs. Defaults to true. */
  binary?: boolean;
  /**
   * Whether to include files that only look as if they hold a credential. It needs an admin's token, and defaults
   * to false.
   */
  suspected?: boolean;
}

export interface Diff {
  /** A git patch. It is bytes, because files may have any encoding. */
  patch: Uint8Array;
  changes: ChangeSet;
  /** For each changed file that the patch leaves out, a sentence that says why. */
  omitted: string[];
}

const pathOf = (source: Exclude<ChangeSource, string>): string =>
  'environmentId' in source
    ? `/v1/environments/${encodeURIComponent(source.environmentId)}`
    : `/v1/operations/${encodeURIComponent(source.operationId)}`;

/** Returns the changes, and the API path at which they are stored. */
async function locate(
  client: WritClient,
  source: ChangeSource,
  options: ChangesOptions,
): Promise<{ path: string; changes: ChangeSet }> {
  if (typeof source === 'string') {
    for (const meaning of [{ environmentId: source }, { operationId: source }]) {
      try {
        return await locate(client, meaning, options);
      } catch (error) {
        if (!hasCode(error, 'not_found')) throw error;
      }
    }
    throw new WritError(
      'not_found',
      `There is no environment or operation ${source}. \`writ env ls --all\` and \`writ ls\` list them.`,
    );
  }
  const read = (path: string): Promise<ChangeSet | { runningEnvironment: string }> =>
    sendForJson(client.connection, `${path}/changes`);
  let path = pathOf(source);
  let changes = await read(path);
  if ('runningEnvironment' in changes) {
    const id = changes.runningEnvironment;
    const request = { actionType: 'environment', actionPayload: { op: 'diff' }, environment: { id } };
    const observation = await (options.send?.(request) ?? execute(client, request, {}));
    // An environment that has stopped meanwhile has saved its changes.
    if (observation.error?.code !== 'environment_unavailable') {
      resultOf(observation);
      path = pathOf({ operationId: observation.operationId });
    }
    changes = await read(path);
    if ('runningEnvironment' in changes)
      throw changesUnavailable(`Environment ${id} is starting or stopping. Try again when it is done.`);
  }
  return { path, changes };
}

/** Lists what has changed in a workspace since it was filled. */
export async function changesOf(
  client: WritClient,
  source: ChangeSource,
  options: ChangesOptions = {},
): Promise<ChangeSet> {
  return (await locate(client, source, options)).changes;
}

/** Returns what has changed in a workspace since it was filled, as a git patch. */
export async function diffOf(
  client: WritClient,
  source: ChangeSource,
  options: DiffOptions = {},
): Promise<Diff> {
  const { binary = true, suspected = false } = options;
  const { path, changes } = await locate(client, source, options);
  const response = await send(client.connection, `${path}/diff`, {
    query: { binary: String(binary), suspected: String(suspected) },
  });
  const showsSuspected = response.headers.get('Writ-Shows-Suspected') === 'true';
  const withheld = changes.files.flatMap((change) => {
    const version = withheldVersionOf(change, showsSuspected);
    return version ? `${change.path} is ${whyWithheld(version)}` : [];
  });
  const skipped = changes.skipped.map((file) => `${file.path} is left out: ${whySkipped(file)}`);
  return { patch: new Uint8Array(await response.arrayBuffer()), changes, omitted: [...withheld, ...skipped] };
}
