import { spawn } from 'node:child_process';
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { Contents } from '../../dist/cli/apply/contents.js';
import { mergeChanges } from '../../dist/cli/apply/merge-changes.js';
import { recordBaseline } from '../../dist/environments/changes/baseline.js';
import { captureChanges } from '../../dist/environments/changes/capture.js';
import { patchOf } from '../../dist/gateway/changes/patch.js';
import { endOfChild, watchTool } from '../../dist/sandboxes/tool-run.js';
import { KnownSecrets } from '../../dist/shared/secrets/known-secrets.js';
import { Artifacts } from '../../dist/stores/artifacts/artifacts.js';

const TENANT = 'local';

function artifactsInMemory(staging) {
  const [blobs, index] = [new Map(), new Map()];
  mkdirSync(staging, { recursive: true });
  return new Artifacts(
    {
      put: async (key, file) => blobs.set(key, readFileSync(file)),
      get: async (key, offset) => Readable.from([blobs.get(key).subarray(offset)]),
    },
    {
      add: async (_tenant, _key, [artifact]) => index.set(artifact.uri, artifact),
      find: async (_tenant, uri) => index.get(uri),
    },
    staging,
  );
}

/**
 * Tracks a plain folder with the code that tracks a sandbox's workspace, so that a test can try many changes
 * quickly.
 */
export async function trackFolder(folder) {
  const artifacts = artifactsInMemory(`${folder}.staging`);
  const tools = async ({ script, stdin }) => {
    const child = spawn('/bin/sh', ['-c', script], { cwd: folder, env: { PATH: process.env.PATH } });
    return {
      stdout: child.stdout,
      finished: watchTool(endOfChild(child), { source: stdin, sink: child.stdin }),
    };
  };
  const context = { artifacts, tenant: TENANT, sandboxId: folder, tools, known: new KnownSecrets() };
  const [baseline] = await recordBaseline(context, { excluded: [] });
  const client = {
    download: async (uri) => ({
      content: await artifacts.open(TENANT, await artifacts.describe(TENANT, uri)),
    }),
  };
  return {
    changes: async () => (await captureChanges(context, baseline, folder)).changes,
    patch: (changes) => buffer(patchOf(artifacts, TENANT, changes, { binary: true, showsSuspected: false })),
    apply: (changes, root, options) =>
      Contents.with(client, (contents) => mergeChanges(root, changes, contents, options)),
  };
}

/** Every file and link below a folder, as text that shows its type and content. Links are not followed. */
export function treeOf(folder, { withGit = false } = {}, prefix = '') {
  const entries = readdirSync(join(folder, prefix)).flatMap((name) => {
    const path = prefix + name;
    const stats = lstatSync(join(folder, path));
    if (name === '.git' && !withGit) return [];
    if (stats.isDirectory()) return Object.entries(treeOf(folder, { withGit }, `${path}/`));
    if (stats.isSymbolicLink()) return [[path, `-> ${readlinkSync(join(folder, path))}`]];
    return [[path, (stats.mode & 0o100 ? '* ' : '') + readFileSync(join(folder, path), 'latin1')]];
  });
  return Object.fromEntries(entries);
}
