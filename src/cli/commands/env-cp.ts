import { existsSync, statSync } from 'node:fs';
import { basename, dirname, posix, resolve } from 'node:path';
import type { WritClient } from '../../client/client.js';
import { formatMode } from '../../shared/artifact.js';
import { WritError } from '../../shared/errors.js';
import { globFor, withHome, withinWorkspace } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { type CommonOptions, connect } from '../connect.js';
import { mustOperate } from '../operate.js';
import { uploadFolder } from '../pack-folder.js';
import { printLines } from '../print.js';
import { withProgress } from '../progress.js';
import { bytesOf } from '../request-file.js';
import { misuse } from '../sandbox-flags.js';
import { saveArtifacts } from '../save-artifacts.js';

interface Inside {
  id: string;
  path: string;
}

function insideOf(text: string): Inside | undefined {
  const [, id, path] = /^(\w[\w.-]*):(.*)$/s.exec(text) ?? [];
  return id ? { id, path: withHome(path || '.') } : undefined;
}

const filesIn = ({ id }: Inside, actionPayload: JsonObject): JsonObject => ({
  actionType: 'files',
  actionPayload,
  environment: { id },
});

/** A folder's content goes into the folder that is named. A file goes into a folder that exists, and else gets that name. */
export async function cp(source: string, target: string, options: CommonOptions): Promise<number> {
  const from = insideOf(source);
  const to = insideOf(target);
  if (to && !from) return copyIn(await connect(options), source, to);
  if (from && !to) return copyOut(await connect(options), from, target);
  throw misuse('Exactly one side must be ENVIRONMENT:PATH; write a local name that has a colon as ./NAME');
}

async function copyIn(client: WritClient, source: string, to: Inside): Promise<number> {
  if (!existsSync(source))
    throw new WritError('invalid_request', `${source} does not exist. Check the path.`);
  const stats = statSync(source);
  if (stats.isDirectory()) {
    const uri = await withProgress((progress) => uploadFolder(client, { from: source, all: true }, progress));
    await mustOperate(client, filesIn(to, { op: 'unpack', path: to.path, content: { uri } }));
    return 0;
  }
  const { result } = await mustOperate(client, filesIn(to, { op: 'stat', path: to.path }));
  const isFolder = to.path.endsWith('/') || result?.type === 'directory';
  const content = { uri: await client.upload(bytesOf(source)), mode: formatMode(stats.mode) };
  await mustOperate(
    client,
    filesIn(to, { op: 'write', path: isFolder ? posix.join(to.path, basename(source)) : to.path, content }),
  );
  return 0;
}

async function copyOut(client: WritClient, from: Inside, target: string): Promise<number> {
  const path = withinWorkspace(from.path);
  if (path === undefined) throw misuse(`${from.path} is outside the workspace; copy it there first`);
  const { result, operationId } = await mustOperate(client, {
    ...filesIn(from, { op: 'stat', path: from.path }),
    artifacts: [globFor(path)],
  });
  if (!result?.exists) throw new WritError('not_found', `${from.id} has no ${from.path}. Check the path.`);
  const isIntoFolder = target.endsWith('/') || statSync(target, { throwIfNoEntry: false })?.isDirectory();
  if (result.type === 'directory')
    await saveArtifacts(client, operationId, target, (name) => posix.relative(path, name));
  else if (isIntoFolder) await saveArtifacts(client, operationId, target, (name) => posix.basename(name));
  else await saveArtifacts(client, operationId, dirname(resolve(target)), () => basename(target));

  const { artifacts, skippedArtifacts } = await client.record(operationId);
  const left = [
    ...skippedArtifacts.filter(({ reason }) => reason !== 'not_found'),
    ...artifacts
      .filter(({ scan }) => scan === 'quarantined')
      .map((one) => ({ path: one.path, reason: one.scan })),
  ];
  await printLines(
    left.map((one) => `writ: not copied: ${one.path} (${one.reason})`),
    'stderr',
  );
  return left.length > 0 ? 1 : 0;
}
