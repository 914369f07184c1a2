import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { build } from 'rolldown';

const require = createRequire(import.meta.url);

/** A program with all its imports in one file, which a sandbox can run without installing anything. */
export async function bundled(input) {
  const output = { codeSplitting: false };
  return (await build({ input, platform: 'node', write: false, logLevel: 'silent', output })).output[0].code;
}

export const bundledFilesystemServer = () =>
  bundled(require.resolve('@modelcontextprotocol/server-filesystem/dist/index.js'));

/** Writes files, given by path, into a folder for a target's `from`. */
export function writeFiles(folder, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), text);
  }
}

/** The files of the reference server, by path. Its program is `everything/server/main.mjs`. */
export async function everythingFiles() {
  const folder = dirname(require.resolve('@modelcontextprotocol/server-everything/dist/index.js'));
  return {
    'everything/server/main.mjs': await bundled(join(folder, 'index.js')),
    'everything/docs/instructions.md': readFileSync(join(folder, 'docs/instructions.md'), 'utf8'),
  };
}
