import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, renameSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { urisIn } from '../../dist/shared/artifact.js';
import { DEFAULT_TENANT } from '../../dist/shared/defaults.js';
import { blobKey } from '../../dist/stores/artifacts/blob-store.js';
import { startHolds } from '../crash/support/holds.js';
import { useEnvironments } from '../support/environments.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { Stack, shell } from '../support/stack.js';
import { useServer } from '../support/targets/index.js';

const CLI = join(ROOT, 'dist/cli/main.js');
const WAIT_AT_FIRST_COPY = join(ROOT, 'test/support/wait-at-first-copy.js');

const holds = useServer(startHolds);
const stack = useStack(() => ({ env: holds.env }));
const create = useEnvironments(stack);

const writeVolume = (name, text) =>
  stack().execute(shell(`echo ${text} > v/f`, { environment: { volumes: { [name]: 'v' } } }));
const snapshotOfVolume = async (name) =>
  (await stack().client.listVolumes()).find((volume) => volume.name === name).snapshot;

async function fileOf(uri) {
  const response = await fetch(uri.replace('artifact://', `${stack().status.url}/v1/artifacts/`), {
    headers: { Authorization: `Bearer ${stack().status.token}` },
  });
  await response.arrayBuffer();
  return join(stack().home, 'artifacts', blobKey(DEFAULT_TENANT, response.headers.get('Writ-Sha256')));
}

describe('a backup under load', () => {
  test('restores to a stack in which every URI can be fetched', async () => {
    await stack().execute(shell('echo done; echo f > f', { operationId: 'done', artifacts: ['f'] }));
    await writeVolume('busy', 'first');
    // Its result already names its output, which is not yet in the store.
    holds.holdAt('execute.after-record', 'unsaved');
    await stack().client.submit(shell('echo unsaved', { operationId: 'unsaved' }));
    await eventually('its outcome', () => holds.isHeld('execute.after-record', 'unsaved'));

    // The backup waits between its copy of the ledger and that of the volume, which is then replaced and swept.
    const folder = join(stack().folder, 'backup');
    const backup = spawn(process.execPath, ['--import', WAIT_AT_FIRST_COPY, CLI, 'backup', folder], {
      env: stack().env,
    });
    await once(backup.stdout, 'data');
    await writeVolume('busy', 'second');
    expect((await stack().client.sweep()).blobsRemoved).toBe(1);
    backup.stdin.end();
    expect(await once(backup, 'close')).toEqual([0, null]);
    holds.letGo();

    const copy = new Stack();
    try {
      await copy.cli(['restore', folder]);
      await copy.up();
      await copy.client.sweep();
      const [done, unsaved] = [await copy.final('done'), await copy.final('unsaved')];
      expect(unsaved).toMatchObject({
        effect: 'applied',
        error: { code: 'sandbox_lost' },
        result: { exitCode: 0, stdout: { text: 'unsaved\n' } },
      });
      const uris = urisIn([done, unsaved, await copy.client.listVolumes()]);
      expect(uris).toHaveLength(3);
      for (const uri of uris) expect((await copy.bytesOf(uri)).length).toBeGreaterThan(0);
      const volume = await copy.execute(shell('cat v/f', { environment: { volumes: { busy: 'v' } } }));
      expect(volume.result.stdout.text).toBe('second\n');
    } finally {
      await copy.stop();
    }
  });
});

describe('bytes that the store lacks or has damaged', () => {
  test("a volume's missing content is not replaced by a snapshot's older copy", async () => {
    await writeVolume('shared', 'old');
    const env = await create({ volumes: { shared: 'v' } });
    await env.change('pause');
    await writeVolume('shared', 'new');
    const file = await fileOf(await snapshotOfVolume('shared'));
    renameSync(file, `${file}.aside`);
    expect((await env.change('resume')).error.message).toContain('lacks the bytes');
    expect((await env.view()).state).toBe('paused');

    const backup = await stack().cli(['backup', join(stack().folder, 'lacking')]);
    expect(backup.code).not.toBe(0);
    expect(backup.stderr).toContain(await snapshotOfVolume('shared'));

    renameSync(`${file}.aside`, file);
    await env.change('resume');
    expect(await env.sh('cat v/f')).toBe('new\n');
  });

  test.each([
    ['cut short', (file) => truncateSync(file, 100 * 1024)],
    ['altered', (file) => writeFileSync(file, readFileSync(file).fill(1, 100_000, 100_001))],
  ])('a snapshot that is %s is not resumed', async (_, damage) => {
    const env = await create();
    const hash = await env.sh('head -c 300000 /dev/urandom > f; sha256sum f');
    const file = await fileOf((await env.change('pause')).result.snapshot);
    const intact = readFileSync(file);
    damage(file);
    expect((await env.change('resume')).error.code).toBe('artifact_corrupt');
    writeFileSync(file, intact);
    await env.change('resume');
    expect(await env.sh('sha256sum f')).toBe(hash);
  });

  test('a damaged upload reaches no command and no download, and uploading it again mends it', async () => {
    const bytes = randomBytes(200_000);
    const uri = await stack().client.upload(bytes);
    truncateSync(await fileOf(uri), 100_000);
    const read = await stack().execute({
      actionType: 'shell',
      actionPayload: { command: 'wc -c', stdin: { uri } },
    });
    expect(read).toMatchObject({ status: 'failed', effect: 'none' });
    expect(read.error.message).toContain('is not what was saved');
    await expect(stack().bytesOf(uri)).rejects.toThrow();
    await stack().client.upload(bytes);
    expect((await stack().bytesOf(uri)).equals(bytes)).toBe(true);
  });
});
