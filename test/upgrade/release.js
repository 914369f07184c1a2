import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { mustRun, ROOT } from '../support/processes.js';

/** Builds an earlier commit under `.tools/`, once, and returns the `Stack` class of that commit's own tests. */
export async function buildRelease(commit) {
  const hash = (await mustRun(['git', 'rev-parse', '--verify', `${commit}^{commit}`], { cwd: ROOT })).trim();
  const folder = join(ROOT, '.tools', `release-${hash}`);
  if (!existsSync(folder)) {
    const draft = `${folder}.draft`;
    rmSync(draft, { recursive: true, force: true });
    mkdirSync(draft, { recursive: true });
    await mustRun(['sh', '-c', 'git archive "$0" | tar -x -C "$1"', hash, draft], { cwd: ROOT });
    const options = { cwd: draft, timeout: 900_000 };
    await mustRun(['npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'], options);
    await mustRun([process.execPath, 'scripts/build.js'], options);
    renameSync(draft, folder);
  }
  return (await import(pathToFileURL(join(folder, 'test/support/stack.js')))).Stack;
}
