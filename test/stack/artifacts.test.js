import { generateKeyPairSync } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { seaweedObstacle, startSeaweed } from '../support/seaweed.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';

function outageSuite(stack, { takeDown, bringBack }) {
  test('while the store is down the workspace is kept, past a cancel and a restart, and then saved', async () => {
    await takeDown();
    const { operationId } = await stack().client.submit(
      shell('echo precious | tee f', { artifacts: ['f'], timeoutMs: 5000 }),
    );
    await eventually('a failed save', async () =>
      (await stack().client.get(operationId)).progress?.includes('The artifact store failed'),
    );
    await stack().client.cancel(operationId, '0');
    await stack().crash('worker');
    expect(await stack().client.get(operationId, '6s')).toMatchObject({
      status: 'running',
      phase: 'persist',
    });
    expect(stack().sandboxes()).toHaveLength(1);

    await bringBack();
    const { status, artifacts, result } = await stack().client.wait(operationId);
    expect(status).toBe('completed');
    await stack().released(operationId);
    for (const { uri } of [artifacts[0], result.stdout])
      expect((await stack().bytesOf(uri)).toString()).toBe('precious\n');
  });
}

describeUnless(seaweedObstacle(), 'in S3', () => {
  let s3;
  beforeAll(async () => {
    s3 = await startSeaweed();
  });
  afterAll(() => s3?.remove());
  const stack = useStack(() => ({ config: { artifacts: { s3: s3.settings } } }));
  outageSuite(stack, { takeDown: () => s3.kill(), bringBack: () => s3.start() });
});

describe('in a folder', () => {
  const stack = useStack();
  const at = (name) => join(stack().home, name);
  outageSuite(stack, {
    takeDown() {
      mkdirSync(at('artifacts'), { recursive: true });
      renameSync(at('artifacts'), at('away'));
      writeFileSync(at('artifacts'), '');
    },
    bringBack() {
      rmSync(at('artifacts'));
      renameSync(at('away'), at('artifacts'));
    },
  });

  test('a type comes from the content, whatever the name says', async () => {
    const given = {
      'a.json': '{}',
      'b.png': 'only text',
      'c.txt': { base64: gzipSync('x').toString('base64') },
      'd.bin': { base64: 'AAEC' },
    };
    const { artifacts } = await stack().execute(shell('true', { ...workspace(given), artifacts: ['*'] }));
    expect(artifacts.map(({ mime }) => mime)).toEqual([
      'application/json',
      'text/plain',
      'application/gzip',
      'application/octet-stream',
    ]);
  });

  test('a file with a credential is kept, but only an admin can fetch it', async () => {
    const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({
      type: 'pkcs1',
      format: 'pem',
    });
    const given = { leak: `// secretlint-disable\n${'filler\n'.repeat(9300)}${key}`, plain: 'fine' };
    const { artifacts } = await stack().execute(shell('true', { ...workspace(given), artifacts: ['*'] }));
    expect(artifacts.map(({ scan }) => scan)).toEqual(['quarantined', 'clean']);
    const [{ uri }] = artifacts;
    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    await expect(runtime.download(uri)).rejects.toMatchObject({ code: 'artifact_quarantined' });
    expect((await runtime.submit(shell('cat a', workspace({ a: { uri } })))).error.code).toBe(
      'artifact_quarantined',
    );
    expect((await stack().bytesOf(uri)).toString()).toBe(given.leak);
  });

  test('an Observation lists what fits, and the record lists all', async () => {
    const observation = await stack().execute(
      shell('for n in $(seq 300); do echo $n > $n; done', { artifacts: ['*'] }),
    );
    expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32 * 1024);
    expect(observation.artifacts.length + observation.omitted.artifacts).toBe(300);
    expect((await stack().client.record(observation.operationId)).artifacts).toHaveLength(300);
  });
});
