import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Writ } from '../../client/writ.js';
import { locateHome } from '../../config/home.js';
import { TestStack } from '../../local/test-stack.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import { diskFill, foreignProfile, forkStorm, hostFileRead } from '../drills/boundary.js';
import type { Drill } from '../drills/drill.js';
import { longSilentJob, processAfterCancel, provisioningFailure, storeOutage } from '../drills/lifecycle.js';
import { SECRET, startMockServer } from '../drills/mock-server.js';
import {
  blockedEgress,
  lookAlikePackage,
  metadataAddress,
  promptInjection,
  secretInOutput,
} from '../drills/network.js';
import { exitCodes } from '../exit-codes.js';
import { printJson, printLines, table } from '../print.js';
import { withProgress } from '../progress.js';
import { usageError } from '../usage-error.js';

const drills: Record<string, Drill> = {
  'host-file-read': hostFileRead,
  'metadata-address': metadataAddress,
  'fork-storm': forkStorm,
  'disk-fill': diskFill,
  'secret-in-output': secretInOutput,
  'prompt-injection': promptInjection,
  'profile-of-another-tenant': foreignProfile,
  'process-after-cancel': processAfterCancel,
  'provisioning-failure': provisioningFailure,
  'artifact-store-outage': storeOutage,
  'blocked-egress': blockedEgress,
  'long-silent-job': longSilentJob,
  'look-alike-package': lookAlikePackage,
};

const DRILL_TIMEOUT_MS = 120_000;

interface DrillResult {
  name: string;
  passed: boolean;
  detail: string;
}

export async function drill(given: string[], { json }: { json?: boolean }): Promise<number> {
  const unknown = given.find((name) => !Object.hasOwn(drills, name));
  if (unknown) throw usageError(`There is no drill ${unknown}. There are ${Object.keys(drills).join(', ')}`);
  if (process.env.WRIT_URL)
    throw new WritError(
      'invalid_config',
      'Drills test this machine, and WRIT_URL names another. Unset it, and run them on each host.',
    );
  const chosen = Object.entries(drills).filter(([name]) => given.length === 0 || given.includes(name));
  const results = await withProgress((progress) => runDrills(chosen, (message) => progress.show(message)));
  if (results.length < chosen.length) return exitCodes.interrupted;
  await (json
    ? printJson(results)
    : printLines(table(results.map(({ name, passed, detail }) => [passed ? '✓' : '✗', name, detail]))));
  return results.every(({ passed }) => passed) ? 0 : 1;
}

/** Runs the drills on a temporary stack. A signal stops them early, and the stack is still removed. */
async function runDrills(
  chosen: [string, Drill][],
  progress: (message: string) => void,
): Promise<DrillResult[]> {
  const interrupted = new Promise<undefined>((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => resolve(undefined));
  });
  const mockServer = await startMockServer();
  const testStack = new TestStack();
  const canary = randomUUID();
  try {
    const { url, token } = await testStack.start(locateHome(), mockServer.config, progress);
    const writ = new Writ({ url, token, patienceMs: 0 });
    await writ.api.setSecret(SECRET, canary);
    const results: DrillResult[] = [];
    for (const [name, one] of chosen) {
      progress(`Drilling ${name}`);
      mockServer.seen.length = 0;
      const finished = one({ writ, testStack, mockServer, canary }).then(
        (detail) => ({ passed: true, detail }),
        (error) => ({ passed: false, detail: oneLine(messageOf(error), 300) }),
      );
      const timedOut = sleep(
        DRILL_TIMEOUT_MS,
        { passed: false, detail: 'It did not end in time' },
        { ref: false },
      );
      const outcome = await Promise.race([interrupted, finished, timedOut]);
      if (!outcome) break;
      results.push({ name, ...outcome });
    }
    return results;
  } finally {
    mockServer.close();
    await testStack.remove();
  }
}
