import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Home } from '../../config/home.js';
import { logoutProblems, scopeCommandPrefix } from '../systemd.js';
import { diagnose, type Finding } from './diagnose.js';

const DIAGNOSE_MAIN = fileURLToPath(new URL('./diagnose-main.js', import.meta.url));

/**
 * Runs the checks of `writ doctor` with the same cgroup access as the stack. Under systemd, that means
 * running them in a scope with delegated cgroups, which a login shell lacks.
 */
export async function diagnoseAsStack(home: Home): Promise<Finding[]> {
  const [program, ...args] = scopeCommandPrefix(home);
  const findings: Finding[] = program
    ? JSON.parse(
        (await promisify(execFile)(program, [...args, process.execPath, DIAGNOSE_MAIN, home.root])).stdout,
      )
    : await diagnose(home);
  const problems = logoutProblems(home);
  return problems.length > 0 ? [...findings, { name: 'logout', details: [], problems }] : findings;
}
