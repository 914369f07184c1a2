import { existsSync } from 'node:fs';
import type { WritClient } from '../client/client.js';
import { isObject, type JsonObject } from '../shared/json.js';
import { connect } from './connect.js';
import type { Baseline } from './copy/baseline.js';
import { assertFolder, uploadWorkspace } from './copy/upload-folder.js';
import { withProgress } from './progress.js';
import { checkDraft, readDocument } from './request-file.js';
import { type SandboxOptions, sandboxFields, unlessEmpty, variablesOf } from './sandbox-flags.js';
import { usageError } from './usage-error.js';

/** Merges objects deeply. Later values win, unless they are undefined. */
function merged(earlier: unknown, later: unknown): unknown {
  if (!isObject(earlier) || !isObject(later)) return later ?? earlier;
  const keys = new Set([...Object.keys(earlier), ...Object.keys(later)]);
  return Object.fromEntries([...keys].map((key) => [key, merged(earlier[key], later[key])]));
}

/**
 * Builds the request for a new sandbox, connects, and uploads the --from folder. Flags override the request
 * file, and `commandFields` overrides both.
 */
export async function prepareSandboxRequest(
  file: string | undefined,
  options: SandboxOptions,
  commandFields: JsonObject,
): Promise<{ client: WritClient; draft: JsonObject; sent: Baseline }> {
  if (file !== undefined && file !== '-' && !existsSync(file))
    throw usageError(`There is no file ${file}. To give a name, use --name`);
  const document = file === undefined ? {} : await readDocument(file);
  if (!isObject(document)) throw usageError(`${file} is not a request`);
  if ((document.actionType ?? commandFields.actionType) !== commandFields.actionType)
    throw usageError(`${file} is a request of another kind; use \`writ submit\``);
  const withWorkspace = (workspace?: JsonObject): unknown =>
    [
      sandboxFields(options, workspace),
      { environment: { env: unlessEmpty(variablesOf(options)) } },
      commandFields,
    ].reduce<unknown>(merged, document);
  // Validate the flags before anything is started or copied.
  const { tenant } = checkDraft(withWorkspace(), options);
  if (options.from !== undefined) assertFolder(options.from);
  const client = await connect({ tenant }, { startIfDown: true });
  const { workspace, sent } = await withProgress((progress) => uploadWorkspace(client, options, progress));
  return { client, draft: withWorkspace(workspace) as JsonObject, sent };
}
