import { stopDamaged } from '../../environments/damage.js';
import { environmentKeyOf, type StoppingDependencies } from '../../environments/dependencies.js';
import { discardUsedImage, imageToRestore, wantsMemory } from '../../environments/memory/restore.js';
import { keepsMemory, snapshotWithMemory } from '../../environments/memory/save.js';
import { specOf } from '../../environments/opening.js';
import { changesOf, snapshotOf, withEnvironmentLock } from '../../environments/saving.js';
import { readSnapshot } from '../../environments/snapshot.js';
import { finishStopping } from '../../environments/stopping.js';
import { assertRulesFit } from '../../request/network-widening.js';
import { persistentDefaults } from '../../request/persistent-environment.js';
import { sandboxLost, writesLost } from '../../sandboxes/errors.js';
import { unreadable } from '../../shared/changes/errors.js';
import { driftOf } from '../../shared/drift.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import { asJson, type Json, type JsonObject } from '../../shared/json.js';
import { neverStarted, type Outcome } from '../../shared/outcome.js';
import { countOf, oneLine } from '../../shared/text.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import {
  type Ending,
  notReady,
  type PersistentEnvironment,
  viewOfEnvironment,
} from '../../stores/ledger/environments/persistent-environment.js';
import type { SandboxContext } from '../channel.js';
import { didNotStart, leaveRunning, processDefaultsOf, stopFailure } from '../common/process-channel.js';
import { defineChannel } from '../define-channel.js';
import { createsSandbox, type EnvironmentPayload, environmentAction, isFilesOnly } from './action.js';

/** How long a readiness check without its own `withinMs` is polled. */
const READY_WITHIN_MS = 30_000;

/**
 * Creates, saves and stops persistent environments. Every change is a compare-and-set and the `start` command
 * runs at most once, so recovery simply runs the action again.
 */
export const channel = defineChannel<typeof environmentAction, 'lifecycle'>(environmentAction, {
  async perform(payload, context) {
    await context.arm(context.attempt);
    return applyOp(payload, context.attempt, context);
  },
  recover: applyOp,
});

async function applyOp(
  payload: EnvironmentPayload,
  recoveryToken: Json,
  context: SandboxContext<'lifecycle'>,
): Promise<Outcome> {
  const { lifecycle } = context;
  const { environments } = lifecycle.ledger;
  const key = environmentKeyOf(lifecycle.operation);
  try {
    return await withEnvironmentLock(lifecycle, key, async () => {
      const environment = await environments.get(key);
      if (createsSandbox(payload)) return startEnvironment(environment, String(recoveryToken), context);
      if (payload.op === 'destroy')
        return stop(lifecycle, environment, { to: 'destroyed', reason: 'request', discard: payload.discard });
      if (payload.op === 'pause')
        return stop(lifecycle, environment, {
          to: 'paused',
          reason: 'request',
          filesOnly: payload.filesOnly,
        });
      if (environment.state !== 'ready') throw notReady(environment);
      if (payload.op === 'diff') return diff(environment, context);
      if (payload.op === 'forward')
        return { ...successOutcome(environment, `can be reached on port ${payload.port}`), effect: 'none' };
      if (payload.op === 'allow') return widen(context, environment, payload.rules);
      const snapshot =
        keepsMemory(environment) && !isFilesOnly(payload)
          ? snapshotWithMemory(lifecycle, environment, { isKept: true })
          : snapshotOf(lifecycle, environment);
      await environments.recordSnapshot(environment, await snapshot);
      return successOutcome(await environments.get(key), 'was saved');
    });
  } catch (error) {
    if (hasCode(error, 'changes_unavailable')) return neverStarted(error);
    if (
      !hasCode(
        error,
        'environment_unavailable',
        'snapshot_failed',
        'host_disk_full',
        'sandbox_lost',
        'memory_unavailable',
      )
    )
      throw error;
    const { provider, id } = context.sandbox;
    if (await provider.hasLostWrites(id)) {
      await stopDamaged(lifecycle, key, id);
      return neverStarted(writesLost(id));
    }
    if (['environment_unavailable', 'sandbox_lost', 'memory_unavailable'].includes(error.code))
      return neverStarted(error);
    const advice = 'Nothing is lost: fix that and try again, or destroy it with `discard`.';
    return neverStarted(new WritError('snapshot_failed', `${error.message} ${advice}`));
  }
}

function successOutcome(environment: PersistentEnvironment, how: string, more?: JsonObject): Outcome {
  const { environmentId, workspaceId, state, manifest, snapshot, expiresAt } = viewOfEnvironment(environment);
  const result = asJson({ environmentId, workspaceId, state, manifest, snapshot, expiresAt, ...more });
  return {
    effect: 'applied',
    basis: 'observed',
    summary: `Environment ${environmentId} ${how}`,
    ranToEnd: true,
    result,
  };
}

async function diff(
  environment: PersistentEnvironment,
  context: SandboxContext<'lifecycle'>,
): Promise<Outcome> {
  const { uri, changes } = await changesOf(context.lifecycle, environment, context.known);
  if ('problem' in changes) throw unreadable(changes.problem);
  const how = `has ${countOf(changes.files.length + changes.skipped.length, 'changed file')}`;
  return { ...successOutcome(environment, how, { changes: uri, manifest: undefined }), effect: 'none' };
}

async function widen(
  { lifecycle }: SandboxContext<'lifecycle'>,
  environment: PersistentEnvironment,
  rules: string[],
): Promise<Outcome> {
  const { operationId, ticket } = lifecycle.operation;
  const { jti: ticketId, targets, scopes, risk } = ticket;
  const { spec } = environment;
  const earlier = await lifecycle.ledger.environments.wideningsOf(environment);
  // A retry finds its own earlier entry, and replaces it.
  const widenings = [
    ...earlier.filter((one) => one.operationId !== operationId),
    { operationId, ticketId, grant: { targets, scopes, risk }, rules },
  ];
  try {
    assertRulesFit(spec.environment.network, widenings);
  } catch (error) {
    if (hasCode(error, 'invalid_request')) return neverStarted(error);
    throw error;
  }
  if (!(await lifecycle.ledger.environments.setSpec(environment, { ...spec, widenings })))
    return neverStarted(notReady(await lifecycle.ledger.environments.get(environment.key)));
  await lifecycle.refreshRunningNetworks();
  const how = `may now reach ${oneLine(rules.join(', '), 200)}, under ticket ${ticketId}`;
  return successOutcome(environment, how, { ticketId });
}

async function startEnvironment(
  environment: PersistentEnvironment,
  processName: string,
  context: SandboxContext<'lifecycle'>,
): Promise<Outcome> {
  const { lifecycle } = context;
  const { ledger, request, operation, artifacts } = lifecycle;
  const { ttlSeconds = persistentDefaults.ttlSeconds, start } = request.environment;
  const { manifest, origin } = await ledger.operations.get(operation.key);
  const snapshot = origin ? await readSnapshot({ artifacts, tenant: operation.tenant }, origin) : undefined;
  const hasMemory = snapshot?.memory !== undefined && wantsMemory(request);
  if ((await ledger.environments.markStarted(environment)) || environment.state === 'started') {
    const image = await imageToRestore(lifecycle, snapshot);
    if (image) await lifecycle.continueProcesses(image);
    // What `start` began is among the restored processes.
    const failure = await becomeReady(processName, image ? undefined : start, context);
    if (failure)
      return {
        effect: start || image ? 'partial' : 'none',
        summary: `Environment ${environment.environmentId} did not become ready`,
        ranToEnd: false,
        error: failure,
      };
    await ledger.environments.markReady(environment, {
      spec: await specOf(lifecycle),
      manifest,
      expiresAt: timeIn(1000 * ttlSeconds),
    });
  }
  await lifecycle.wakeTimer(environment);
  if (snapshot) await discardUsedImage(lifecycle, snapshot);
  const drift = snapshot?.manifest && manifest ? driftOf(snapshot.manifest, manifest) : undefined;
  const remark = drift?.length
    ? `, with drift in ${[...new Set(drift.map(({ field }) => field.split('.')[0]))].join(', ')}`
    : '';
  const how = `is ready${hasMemory ? ', with its processes' : ''}${remark}`;
  return successOutcome(await ledger.environments.get(environment.key), how, {
    carried: hasMemory ? await lifecycle.listCarriedProcesses() : undefined,
    snapshot: origin,
    drift,
  });
}

async function becomeReady(
  name: string,
  start: string | undefined,
  context: SandboxContext<'lifecycle'>,
): Promise<Failure | undefined> {
  const { lifecycle, cancelled } = context;
  const { provider, id } = context.sandbox;
  const { request, operation } = lifecycle;
  const { readiness = [] } = request.environment;
  try {
    if (start)
      await provider.start(id, name, {
        ...processDefaultsOf(context),
        program: { command: start },
        lingers: true,
        sharesPids: context.sharesPids,
      });
  } catch (error) {
    await provider.kill(id, name);
    return didNotStart(messageOf(error)).failure;
  }
  const attached = start && (await provider.attach(id, name));
  if (attached) await leaveRunning(attached, { name, takesInput: false, isTerminal: false }, context);

  const withinMs = Math.min(READY_WITHIN_MS, request.timeoutMs);
  const failure = await lifecycle.checkReadiness(
    readiness.map((check) => ({ ...check, withinMs: check.withinMs || withinMs })),
  );
  if (!failure && !cancelled.aborted) return undefined;
  // Save the output of `start` before the sandbox is destroyed, because it explains the failure.
  if (attached) await provider.kill(id, name);
  await lifecycle.awaitBackgroundEnd();
  if (cancelled.aborted) return stopFailure('cancelled');
  const hint = start ? ` \`writ logs ${operation.operationId}\` has the output of \`start\`.` : '';
  return { code: 'not_ready', message: `${failure?.message}${hint}` };
}

async function stop(
  lifecycle: StoppingDependencies,
  seen: PersistentEnvironment,
  ending: Ending,
): Promise<Outcome> {
  const { environments } = lifecycle.ledger;
  if (await environments.beginStop(seen, ending)) {
    await finishStopping(lifecycle, seen, ending).catch(async (error) => {
      if (hasCode(error, 'snapshot_failed', 'host_disk_full'))
        await environments.recordProblem(seen, error.message, false);
      throw error;
    });
    await lifecycle.wakeTimer(seen);
  } else if (ending.to === 'destroyed' && seen.endedFor !== 'lost') {
    const { snapshot, changes }: Partial<PersistentEnvironment> = ending.discard ? {} : seen;
    await environments.finishStop(seen, ending, snapshot, changes);
  }

  const environment = await environments.get(seen.key);
  if (environment.endedFor === 'lost') {
    const { code, message } = sandboxLost(seen.sandboxId);
    return {
      ...successOutcome(environment, 'was lost'),
      error: { code, message: environment.problem ?? message },
    };
  }
  if (environment.state !== ending.to && environment.state !== 'failed') throw notReady(environment);
  return successOutcome(environment, `is ${environment.state}`);
}
