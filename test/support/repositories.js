import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Runs a shell script in a folder, with a git that has an identity and none of this machine's settings. */
export function sh(folder, script) {
  const identity = Object.fromEntries(
    ['AUTHOR', 'COMMITTER'].flatMap((who) => [
      [`GIT_${who}_NAME`, 'Ada'],
      [`GIT_${who}_EMAIL`, 'ada@example.invalid'],
    ]),
  );
  const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1', GIT_ALLOW_PROTOCOL: 'file', ...identity };
  return execFileSync('sh', ['-ec', script], { cwd: folder, env, encoding: 'utf8', stdio: 'pipe' });
}

export function writeFiles(folder, contents) {
  mkdirSync(folder, { recursive: true });
  for (const [path, content] of Object.entries(contents)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

/** A repository with one commit, of these files but the ignored ones. */
export function repositoryWith(folder, contents) {
  sh(writeFiles(folder, contents), 'git init -qb main; git add .; git commit -qm first');
  return folder;
}
