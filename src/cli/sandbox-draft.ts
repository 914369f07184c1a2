import { existsSync } from 'node:fs';
import type { WritClient } from '../client/client.js';
import { isObject, type JsonObject } from '../shared/json.js';
import { connect } from './connect.js';
import type { Baseline } from './copy/baseline.js';
import { inspectFolder, uploadFolder } from './copy/upload-folder.js';
import { withProgress } from './progress.js';
import { checkDraft, readDocument } from './request-file.js';
import { misuse, type SandboxOptions, sandboxFields, unlessEmpty, variablesOf } from './sandbox-flags.js';

/** Later values win, except undefined ones. */
function merged(earlier: unknown, later: unknown): unknown {
  if (!isObject(earlier) || !isObject(later)) return later ?? earlier;
  const keys = new Set([...Object.keys(earlier), ...Object.keys(later)]);
  return Object.fromEntries([...keys].map((key) => [key, merged(earlier[key], later[key])]));
}

/** A request for a new sandbox: what a file says, then what the flags say, then `own`. */
export async function draftOf(
  file: string | undefined,
  options: SandboxOptions,
  own: JsonObject,
): Promise<{ client: WritClient; draft: JsonObject; sent: Baseline }> {
  if (file !== undefined && file !== '-' && !existsSync(file))
    throw misuse(`There is no file ${file}. To give a name, use --name`);
  const document = file === undefined ? {} : await readDocument(file);
  if (!isObject(document)) throw misuse(`${file} is not a request`);
  if ((document.actionType ?? own.actionType) !== own.actionType)
    throw misuse(`${file} is a request of another kind; use \`writ submit\``);
  const withArchive = (archive?: string): unknown =>
    [
      sandboxFields(options, archive),
      { environment: { env: unlessEmpty(variablesOf(options)) } },
      own,
    ].reduce<unknown>(merged, document);
  // Bad flags are found before anything starts or is copied.
  const { tenant } = checkDraft(withArchive(), options);
  if (options.from !== undefined) await inspectFolder(options.from);
  const client = await connect({ tenant }, { startIfDown: true });
  const { archive, sent } = await withProgress((progress) => uploadFolder(client, options, progress));
  return { client, draft: withArchive(archive) as JsonObject, sent };
}
