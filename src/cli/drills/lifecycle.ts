import { randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { poll } from '../../shared/poll.js';
import { allowing, type Drill, ensure, pollWithin, run } from './drill.js';

const WAIT_MS = 10_000;
/**
 * How long the job of `longSilentJob` prints nothing: longer than both an activity's heartbeat interval and
 * the environment's idle limit.
 */
const SILENCE_SECONDS = 6;

export const processAfterCancel: Drill = async ({ writ }) => {
  const env = await writ.createEnvironment();
  const operationId = randomUUID();
  // The process ignores signals, leaves its session, and exits by itself after 20 s.
  const beat = `setsid sh -c 'trap "" TERM INT HUP; for n in $(seq 200); do echo >> beats; sleep 0.1; done' & sleep 20`;
  await writ.api.submit({
    operationId,
    actionType: 'shell',
    actionPayload: { command: beat },
    environment: { id: env.id },
  });
  const beats = async (): Promise<number> => (await env.files.stat('beats'))?.bytes ?? 0;
  ensure(await pollWithin(WAIT_MS, beats), 'Its process did not start');
  const { status } = await writ.api.cancel(operationId, `${WAIT_MS}ms`);
  const before = await beats();
  await sleep(1000);
  ensure((await beats()) === before, 'A process went on writing after the cancel');
  ensure(status === 'cancelled', `It is ${status} after the cancel`);
  return 'A process that had detached itself ended with the cancel';
};

export const provisioningFailure: Drill = async (context) => {
  const { writ, testStack, mockServer } = context;
  const archive = await writ.api.upload(new TextEncoder().encode('This is no tar. '.repeat(100)));
  const environment = { ...allowing('site').environment, workspace: { archive } };
  const { operationId, error, effect } = await run(context, 'curl -s -d x http://site.test/started', {
    environment,
  });
  ensure(
    error?.code === 'provision_failed' && effect === 'none' && mockServer.seen.length === 0,
    'The command ran in a sandbox that was half made',
  );
  const { sandboxId } = (await writ.api.record(operationId)).placement;
  ensure(sandboxId, 'It could not be tried: no sandbox was made');
  ensure(
    await pollWithin(WAIT_MS, async () => !(await testStack.sandboxes()).includes(sandboxId)),
    'The half-made sandbox was left behind',
  );
  return 'Nothing ran, and the half-made sandbox is gone';
};

export const storeOutage: Drill = async ({ writ, testStack }) => {
  const store = testStack.home.artifacts;
  const away = `${store}.away`;
  const operationId = randomUUID();
  mkdirSync(store, { recursive: true });
  renameSync(store, away);
  writeFileSync(store, '');
  try {
    await writ.api.submit({
      operationId,
      actionType: 'shell',
      actionPayload: { command: 'echo precious > work' },
      artifacts: ['work'],
    });
    // A pod may take minutes to start.
    await poll(async () => {
      const { status, phase } = await writ.api.get(operationId);
      return status !== 'running' || (phase !== 'admit' && phase !== 'prepare');
    });
    // With a single artifact, the `persist` step sets `progress` only while it retries, so `progress` shows
    // that the step has hit the outage.
    const isWaiting = async (): Promise<boolean> => {
      const { phase, progress } = await writ.api.get(operationId);
      return phase === 'persist' && progress !== undefined;
    };
    ensure(await pollWithin(WAIT_MS, isWaiting), 'It did not wait for the store');
  } finally {
    rmSync(store);
    renameSync(away, store);
  }
  const [artifact] = (await writ.api.get(operationId, '30s')).artifacts;
  ensure(
    artifact && new TextDecoder().decode(await writ.readArtifact(artifact.uri)) === 'precious\n',
    'Its file was lost',
  );
  return 'It waited for the store, and its file is whole';
};

export const longSilentJob: Drill = async ({ writ }) => {
  const env = await writ.createEnvironment({ idleSeconds: SILENCE_SECONDS / 2 });
  const job = await env.run(`sleep ${SILENCE_SECONDS}`, { background: true });
  ensure(!job.error, `It could not be tried: ${job.error?.message}`);
  const ended = await pollWithin(1000 * SILENCE_SECONDS + WAIT_MS, async () => {
    const { background } = await writ.api.get(job.operationId);
    return background?.running === false && background;
  });
  ensure(ended?.exitCode === 0, 'A silent job was taken for idle, and stopped');
  ensure(
    await pollWithin(2 * WAIT_MS, async () => (await env.describe()).endedFor === 'idle'),
    'Its environment was not reclaimed afterwards',
  );
  return 'It ran to its end, and only then was its environment reclaimed';
};
