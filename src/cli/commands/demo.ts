import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { packFolder } from '../../client/adapters/local-folder/pack-folder.js';
import type { WritClient } from '../../client/client.js';
import { messageOf, WritError } from '../../shared/errors.js';
import type { Observation } from '../../shared/observation.js';
import { poll } from '../../shared/poll.js';
import { type CommonOptions, connect } from '../connect.js';
import { describe, printLines } from '../print.js';
import { untilSettled } from '../submit-and-wait.js';

const PROJECT = fileURLToPath(new URL('../../../examples/shop', import.meta.url));
const TEST_FILE = 'total.test.js';

const CLAIM = 'echo "Fixed the discount. All tests pass."';
const FIX = `sed -i 's|sum - percent|sum - (sum * percent) / 100|' total.js
node --test > test.log
git diff > patch.diff`;

export async function demo(options: CommonOptions): Promise<number> {
  const client = await connect(options, { startIfDown: true });
  const archive = await uploadRepository(client);
  await printLines(['A git repository with a failing test goes into a sandbox, twice.']);

  const claim = await attempt(client, archive, '1. An agent only claims success', CLAIM, []);
  const fix = await attempt(client, archive, '2. An agent really fixes it', FIX, ['patch.diff', 'test.log']);
  const patch = fix.artifacts.find(({ path }) => path === 'patch.diff');
  if (claim.error?.code !== 'evidence_failed' || fix.status !== 'verified' || !patch) {
    await printLines(['', 'The demo did not go as it should. Run `writ doctor`.'], 'stderr');
    return 1;
  }

  await poll(async () => (await client.record(fix.operationId)).releasedAt);
  const diff = await text((await client.download(patch.uri)).content);
  await printLines([
    '',
    '3. The sandbox is gone, and its patch is not',
    `$ writ artifact get ${patch.uri}`,
    diff.trimEnd(),
  ]);
  return 0;
}

async function attempt(
  client: WritClient,
  archive: string,
  title: string,
  command: string,
  artifacts: string[],
): Promise<Observation> {
  await printLines(['', title, ...command.split('\n').map((line) => `$ ${line}`)]);
  const admitted = await client.submit({
    actionType: 'shell',
    actionPayload: { command },
    environment: { workspace: { archive } },
    artifacts,
    expectedEvidence: [
      {
        name: 'the tests pass',
        probe: { actionType: 'shell', actionPayload: { command: 'node --test > /dev/null' } },
        expect: { '$.exitCode': 0 },
        // The check supplies its own copy of the test, so an agent cannot pass by editing the test.
        files: { [TEST_FILE]: readFileSync(join(PROJECT, TEST_FILE), 'utf8') },
      },
    ],
  });
  const observation = await untilSettled(client, admitted);
  await printLines(describe(observation));
  return observation;
}

async function uploadRepository(client: WritClient): Promise<string> {
  const folder = mkdtempSync(join(tmpdir(), 'writ-demo-'));
  try {
    cpSync(PROJECT, folder, { recursive: true });
    commitAll(folder);
    return await client.upload(packFolder(folder));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function commitAll(cwd: string): void {
  // Ignore the user's git settings, which may sign commits or run hooks.
  const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1' };
  const author = ['-c', 'user.name=Writ demo', '-c', 'user.email=demo@writ.invalid'];
  try {
    for (const args of [['init'], ['add', '.'], [...author, 'commit', '-m', 'Add order totals']]) {
      execFileSync('git', args, { cwd, env, stdio: 'pipe' });
    }
  } catch (cause) {
    throw new WritError(
      'feature_unavailable',
      `The demo needs git (${messageOf(cause)}). Install it and try again.`,
    );
  }
}
