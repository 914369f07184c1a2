import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sh } from '../test/support/repositories.js';

const FILES_PER_FOLDER = 20;
const FOLDERS_PER_PACKAGE = 10;

function writeTree(root, count) {
  for (let file = 0; file < count; file++) {
    const index = Math.floor(file / FILES_PER_FOLDER);
    const folder = join(root, `package-${Math.floor(index / FOLDERS_PER_PACKAGE)}`, `part-${index}`);
    if (file % FILES_PER_FOLDER === 0) mkdirSync(folder, { recursive: true });
    const lines = Array.from({ length: 30 }, (_, line) => `export const value${line} = ${file * line};\n`);
    writeFileSync(join(folder, `file-${file}.js`), lines.join(''));
  }
}

/** One of the committed files of `largeRepository`. */
export const TRACKED_FILE = 'src/package-0/part-0/file-1.js';

/**
 * Makes a repository with `files` committed files under src/, and as many under an ignored node_modules.
 * Copy it in with `--from FOLDER --all --disk 2048`.
 */
export function largeRepository(folder, files = 20_000) {
  writeTree(join(folder, 'src'), files);
  writeTree(join(folder, 'node_modules'), files);
  writeFileSync(join(folder, '.gitignore'), 'node_modules/\n');
  sh(folder, 'git init -qb main; git add .; git -c gc.auto=0 commit -qm first; git repack -adq');
  return folder;
}
