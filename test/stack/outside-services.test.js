import { existsSync, readFileSync, rmSync } from 'node:fs';
import http2 from 'node:http2';
import { join } from 'node:path';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { afterAll, describe, expect, test } from 'vitest';
import { startTemporal } from '../support/cluster.js';
import { handleOn } from '../support/environments.js';
import { makeCertificates, onLoopback } from '../support/network/sites.js';
import { eventually, processesWith, temporaryFolder, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { change, shell } from '../support/stack.js';
import { useServer } from '../support/targets/index.js';
import { postgresObstacle, startPostgres } from '../support/targets/postgres.js';
import { textOfHistory, useTemporal } from '../support/temporal.js';

/** Stands for a managed Temporal: TLS with a client certificate, and an API key on every call. */
async function startGuard(temporalPort, tls, apiKey) {
  const onward = http2.connect(`http://127.0.0.1:${temporalPort}`).on('error', () => {});
  const calls = { passed: 0, refused: 0, heartbeats: 0 };
  const server = http2.createSecureServer({
    ...tls,
    ca: readFileSync(tls.caFile),
    requestCert: true,
    rejectUnauthorized: true,
  });
  server.on('stream', (near, headers) => {
    near.on('error', () => {});
    if (headers.authorization !== `Bearer ${apiKey}`) {
      calls.refused++;
      return near.respond({ 'content-type': 'application/grpc', 'grpc-status': '16' }, { endStream: true });
    }
    calls.passed++;
    if (headers[':path'].endsWith('/RecordActivityTaskHeartbeat')) calls.heartbeats++;
    const far = near.pipe(onward.request({ ...headers, ':scheme': 'http' }).on('error', () => {}));
    near.on('close', () => far.close(http2.constants.NGHTTP2_CANCEL));
    far.on('response', (answer) => {
      if (near.destroyed) return;
      const isWhole = 'grpc-status' in answer;
      near.respond(answer, { endStream: isWhole, waitForTrailers: !isWhole });
      far.on('trailers', (trailers) => near.once('wantTrailers', () => near.sendTrailers(trailers)));
      if (!isWhole) far.pipe(near);
    });
  });
  const site = await onLoopback(server);
  return { ...site, calls, stop: () => site.stop().finally(() => onward.destroy()) };
}

describe('an outside Temporal', () => {
  const API_KEY = 'key-of-the-namespace';
  const folder = temporaryFolder('tls');
  afterAll(() => rmSync(folder, { recursive: true }));
  const tls = makeCertificates(folder, ['temporal.test']);
  const temporal = useServer(startTemporal);
  const guard = useServer(() => startGuard(temporal.port, tls, API_KEY));
  const configWith = (apiKey) => ({
    temporal: {
      address: guard.address,
      namespace: 'company',
      apiKey,
      tls: {
        ca: tls.caFile,
        cert: join(folder, 'site-leaf.pem'),
        key: join(folder, 'site-leaf-key.pem'),
        serverName: 'temporal.test',
      },
    },
  });
  const stack = useStack(() => ({
    config: configWith(`\${env:${'TEMPORAL_KEY'}}`),
    env: { TEMPORAL_KEY: API_KEY },
  }));
  const direct = useTemporal(() => ({ status: { temporal: temporal.settings } }));

  test('is reached over TLS with an API key, and no server of our own is started', async () => {
    expect((await stack().execute(shell('echo far'))).result.stdout.text).toBe('far\n');
    expect([
      guard.calls.passed > 0,
      guard.calls.refused,
      existsSync(join(stack().home, 'temporal.db')),
    ]).toEqual([true, 0, false]);
  });

  const stepOf = async (operationId) => {
    const { workflowId } = (await stack().client.record(operationId)).placement;
    return (await direct.client().workflow.getHandle(workflowId).describe()).raw.pendingActivities[0];
  };

  test('gets few heartbeats, and a cancel waits for none', async () => {
    const [before, seconds] = [guard.calls.heartbeats, uniqueSeconds()];
    const id = await stack().begin(`sleep 6; echo go; sleep ${seconds}`);
    expect((await stack().client.cancel(id, '30s')).status).toBe('cancelled');
    expect(processesWith(seconds)).toEqual([]);
    // The first of each step is sent at once: those of the command, and of the kill if that took a second.
    expect(guard.calls.heartbeats - before).toBeLessThanOrEqual(3);
  });

  test("hands a killed worker's step to the next worker, without waiting for its heartbeat to time out", async () => {
    const id = await stack().begin(`echo go; sleep ${uniqueSeconds()}`);
    await eventually('a regular activity to start', async () => {
      const step = await stepOf(id);
      return step?.activityType.name === 'execute' && step.lastStartedTime;
    });
    await stack().crash('worker');
    const { lastFailure } = await eventually('the retry', async () => {
      const step = await stepOf(id);
      return step.attempt > 1 && step;
    });
    expect(lastFailure.applicationFailureInfo?.type).toBe('host_unreachable');
    expect(await stack().client.cancel(id, '30s')).toMatchObject({
      status: 'cancelled',
      result: { stdout: { text: 'go\n' } },
    });
  });

  test.each(['é', '🌍'])(
    'that takes ids of 255 bytes runs the longest operationIds of %s',
    async (character) => {
      for (const last of ['a', 'b']) {
        const operationId = character.repeat(199) + last;
        const { result } = await stack().client.submit(shell(`echo ${last}`, { operationId }), '60s');
        expect(result.stdout.text).toBe(`${last}\n`);
      }
    },
  );

  test('that refuses the key is named, and the key is not', async () => {
    stack().configure(configWith('the-wrong-key'));
    const { code, stderr } = await stack().cli(['up']);
    expect([code, stderr]).toEqual([
      125,
      expect.stringContaining('Check temporal.address, namespace, tls and apiKey'),
    ]);
    expect(stderr).not.toContain('the-wrong-key');
  });
});

describe('the payload codec', () => {
  const stack = useStack();
  const temporal = useTemporal(stack);
  async function historyOf(operationId) {
    const { workflowId } = (await stack().released(operationId)).placement;
    const handle = temporal.client().workflow.getHandle(workflowId);
    await eventually('its workflow to close', async () => (await handle.describe()).closeTime);
    return textOfHistory(JSON.parse(historyToJSON(await handle.fetchHistory())));
  }

  test('keeps results out of histories, and can be turned on and off under running work', async () => {
    const say = async () => historyOf((await stack().execute(shell('echo quince'))).operationId);
    expect(await say()).toContain('quince');
    for (const encrypt of [true, false]) {
      const running = await stack().begin('echo go; sleep 2; echo end');
      stack().configure({ temporal: { encrypt } });
      await stack().up();
      expect((await stack().final(running)).result.stdout.text).toBe('go\nend\n');
      expect((await say()).includes('quince')).toBe(!encrypt);
    }
  });
});

describeUnless(postgresObstacle(), 'a home that outgrows SQLite', () => {
  const db = useServer(startPostgres);
  const stack = useStack();

  test('moves to PostgreSQL by configuration alone, whole and with work in flight, and never silently back', async () => {
    const request = await stack().ticketed(shell('date +%N > f', { artifacts: ['f'] }));
    const done = await stack().execute(request);
    const token = await stack().client.createToken('runtime');
    await stack().execute(change('dev', 'create', { workspace: { files: { note: 'here' } } }));
    const running = await stack().begin('echo go; sleep 3; echo end');
    stack().configure({ ledger: { postgres: db.url } });
    await stack().up();

    expect(await stack().clientWith(token).submit(request)).toEqual(done);
    expect((await stack().final(running)).result.stdout.text).toBe('go\nend\n');
    const env = handleOn(stack(), 'dev');
    expect(await env.sh('cat note')).toBe('here');
    await stack().released((await env.change('destroy')).operationId);
    expect(await db.query('SELECT count(*)::int FROM operations')).toEqual([{ count: 5 }]);
    expect((await stack().json(['audit', 'verify'])).code).toBe(0);

    stack().configure({});
    expect((await stack().cli(['up'])).stderr).toContain('was moved to PostgreSQL');
  });
});
