import { type EnvironmentPayload, isOpening } from '../../shared/actions/environment.js';
import { driftOf } from '../../shared/drift.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import type { Json, JsonObject } from '../../shared/json.js';
import { lastingDefaults } from '../../shared/lasting.js';
import { neverStarted, type Outcome } from '../../shared/outcome.js';
import {
  type Ending,
  type LastingEnvironment,
  notReady,
  viewOfEnvironment,
} from '../../stores/ledger/lasting-environment.js';
import { failureOf } from '../checks/failure.js';
import { specOf } from '../environments/opening.js';
import { awaitResidentEnd } from '../environments/residents.js';
import { inTurnOf, snapshotOf } from '../environments/saving.js';
import { readSnapshot } from '../environments/snapshot.js';
import { finishStopping } from '../environments/stopping.js';
import { timeIn } from '../recovery/doubt.js';
import { sandboxLost } from '../sandboxes/supervised-provider.js';
import type { Step } from '../step.js';
import type { Channel, SandboxContext } from './channel.js';
import { didNotStart, leaveRunning, stopMessages, surroundingsFor } from './process-channel.js';

/** A readiness check that names no time of its own is polled this long. */
const READY_WITHIN_MS = 30_000;

/** Every change is a compare-and-set, and `start` starts once. So to recover is to carry on. */
export const environmentChannel: Channel<EnvironmentPayload, SandboxContext> = {
  async perform(payload, context) {
    await context.arm(context.attempt);
    return carryOut(payload, context.attempt, context);
  },
  recover: carryOut,
};

async function carryOut(payload: EnvironmentPayload, note: Json, context: SandboxContext): Promise<Outcome> {
  const { step } = context;
  const key = step.operation.environmentKey ?? '';
  const read = (): Promise<LastingEnvironment> => step.ledger.environments.get(key);
  try {
    return await inTurnOf(step, key, async () => {
      if (isOpening(payload)) return open(await read(), String(note), context);
      if (payload.op === 'destroy')
        return stop(step, await read(), { to: 'destroyed', reason: 'request', discard: payload.discard });
      if (payload.op === 'pause') return stop(step, await read(), { to: 'paused', reason: 'request' });
      const environment = await read();
      if (environment.state !== 'ready') throw notReady(environment);
      if (payload.op === 'forward')
        return { ...done(environment, `can be reached on port ${payload.port}`), effect: 'none' };
      await step.ledger.environments.recordSnapshot(environment, await snapshotOf(step, environment));
      return done(await read(), 'was saved');
    });
  } catch (error) {
    if (hasCode(error, 'environment_unavailable', 'snapshot_failed', 'sandbox_lost'))
      return neverStarted(
        error.code === 'snapshot_failed'
          ? new WritError(
              error.code,
              `${error.message} Nothing is lost: mend that and try again, or destroy it with \`discard\`.`,
            )
          : error,
      );
    throw error;
  }
}

function done(environment: LastingEnvironment, how: string, more?: JsonObject): Outcome {
  const { environmentId, workspaceId, state, manifest, snapshot, expiresAt } = viewOfEnvironment(environment);
  const result = JSON.parse(
    JSON.stringify({ environmentId, workspaceId, state, manifest, snapshot, expiresAt, ...more }),
  );
  return { effect: 'applied', summary: `Environment ${environmentId} ${how}`, ranToEnd: true, result };
}

async function open(
  environment: LastingEnvironment,
  processName: string,
  context: SandboxContext,
): Promise<Outcome> {
  const { step } = context;
  const { ledger, request, operation, artifacts } = step;
  const { ttlSeconds = lastingDefaults.ttlSeconds, start } = request.environment;
  const { manifest, origin } = await ledger.operations.get(operation.key);
  if ((await ledger.environments.markStarted(environment)) || environment.state === 'started') {
    const failure = await becomeReady(processName, context);
    if (failure)
      return {
        effect: start ? 'partial' : 'none',
        summary: `Environment ${environment.environmentId} did not become ready`,
        ranToEnd: false,
        error: failure,
      };
    await ledger.environments.markReady(environment, {
      spec: await specOf(step),
      manifest,
      expiresAt: timeIn(1000 * ttlSeconds),
    });
  }
  const { key, host, sandboxId } = environment;
  await step.wakeTimer({ key, host, sandboxId });
  const earlier = origin && (await readSnapshot({ artifacts, tenant: operation.tenant }, origin)).manifest;
  const drift = earlier && manifest ? driftOf(earlier, manifest) : undefined;
  const remark = drift?.length
    ? `, with drift in ${[...new Set(drift.map(({ field }) => field.split('.')[0]))].join(', ')}`
    : '';
  return done(await ledger.environments.get(key), `is ready${remark}`, { snapshot: origin, drift });
}

async function becomeReady(name: string, context: SandboxContext): Promise<Failure | undefined> {
  const {
    step,
    sandbox: { provider, id },
  } = context;
  const { request, operation, cancelled } = step;
  const { start, readiness = [] } = request.environment;
  try {
    if (start)
      await provider.start(id, name, {
        ...surroundingsFor(context),
        program: { command: start },
        lingers: true,
      });
  } catch (error) {
    await provider.kill(id, name);
    return didNotStart(messageOf(error)).failure;
  }
  const attached = start && (await provider.attach(id, name));
  if (attached) await leaveRunning(attached, { name, takesInput: false, isTerminal: false }, context);

  const withinMs = Math.min(READY_WITHIN_MS, request.timeoutMs);
  const results = await context.check?.(
    readiness.map((check) => ({ ...check, withinMs: check.withinMs || withinMs })),
  );
  const failure = failureOf(results ?? [], 'evidence_failed');
  if (!failure && !cancelled.aborted) return undefined;
  // Its output is saved before the sandbox goes, and tells why.
  if (attached) await provider.kill(id, name);
  await awaitResidentEnd(step);
  if (cancelled.aborted) return { code: 'cancelled', message: stopMessages.cancelled };
  const hint = start ? ` \`writ logs ${operation.operationId}\` has the output of \`start\`.` : '';
  return { code: 'not_ready', message: `${failure?.message}${hint}` };
}

async function stop(step: Step, seen: LastingEnvironment, ending: Ending): Promise<Outcome> {
  const { environments } = step.ledger;
  if (await environments.beginStop(seen, ending)) {
    await finishStopping(step, seen, ending).catch(async (error) => {
      if (hasCode(error, 'snapshot_failed')) await environments.recordProblem(seen, error.message, false);
      throw error;
    });
    await step.wakeTimer({ key: seen.key, host: seen.host, sandboxId: seen.sandboxId });
  } else if (ending.to === 'destroyed' && seen.endedFor !== 'lost')
    await environments.finishStop(seen, ending, ending.discard ? undefined : seen.snapshot);

  const environment = await environments.get(seen.key);
  if (environment.endedFor === 'lost')
    return { ...done(environment, 'was lost'), error: sandboxLost(seen.sandboxId).failure };
  if (environment.state !== ending.to && environment.state !== 'failed') throw notReady(environment);
  return done(environment, `is ${environment.state}`);
}
