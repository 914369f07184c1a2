import { randomUUID } from 'node:crypto';
import { WriteGuard } from '../../egress/write-guard.js';
import { followsWidenings } from '../../request/network-widening.js';
import type { ExecutionRequest } from '../../request/request.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { logFailure } from '../../shared/background-failure.js';
import { hasCode, hasErrno, messageOf, WritError } from '../../shared/errors.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { poll } from '../../shared/poll.js';
import { now } from '../../stores/ledger/database/tables.js';
import {
  type PersistentEnvironment,
  viewOfEnvironment,
} from '../../stores/ledger/environments/persistent-environment.js';
import type { SavedProcess } from '../../stores/ledger/operations/carried-processes.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import type { Write } from '../../stores/ledger/operations/writes.js';
import type { EnvironmentDependencies } from '../dependencies.js';
import { DISPLAY_PREFIX } from '../display.js';
import { sandboxOfEnvironment, snapshotOf, withEnvironmentLock } from '../saving.js';
import { INTERPRETER_PREFIX, runningSessionProcesses, SERVER_PREFIX } from '../session-processes.js';
import { noRoomFor } from '../snapshot.js';
import { storeImage } from './image.js';

/** How long a save waits for a moment when no background process has a write under way. */
const QUIET_WITHIN_MS = 3000;

/** Saves a frozen environment's memory and files. The returned function stores the image, and returns the snapshot's URI. */
type Capture = () => Promise<() => Promise<string>>;

export const keepsMemory = (environment: PersistentEnvironment): boolean =>
  viewOfEnvironment(environment).persistence === 'memory';

/** Takes a snapshot with a memory image, and returns its URI. The environment stands still only while it is read. */
export async function snapshotWithMemory(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  { isKept }: { isKept: boolean },
): Promise<string> {
  const store = await withFrozen(deps, environment, { isKept, staysFrozen: false }, (capture) => capture());
  return store();
}

/**
 * Runs `work` while the environment's processes are frozen. With `staysFrozen`, they run on only if `work` fails.
 * Without `isKept`, the image is removed once it has been restored.
 */
export async function withFrozen<T>(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  { isKept, staysFrozen }: { isKept: boolean; staysFrozen: boolean },
  work: (capture: Capture) => Promise<T>,
): Promise<T> {
  const sandbox = await sandboxOfEnvironment(deps, environment);
  await awaitQuietMoment(deps, environment);
  const began = now();
  const openBefore = await openWritesOf(deps, environment, began);
  const capture: Capture = async () => {
    const savedAt = now();
    const saved = await sandbox.provider.saveMemory(sandbox.id);
    const discard = (): Promise<void> => saved.discard().catch(logFailure('Removing saved memory'));
    try {
      // Ask after the save, so that a write or a call that began at any time before it is seen.
      const writes = [...openBefore, ...(await openWritesOf(deps, environment, began))];
      const processes = await savedProcessesOf(deps, environment, sandbox, writes);
      const kept = [
        ...processes.map(({ name }) => name),
        ...(await idleSessionsOf(deps, environment, sandbox)),
      ];
      const snapshot = await snapshotOf(deps, environment, WRITABLE_PATHS, { id: randomUUID(), isKept });
      return () =>
        storeImage(
          deps,
          { tenant: environment.tenant, snapshot },
          { savedAt, isOfPause: staysFrozen, processes },
          saved.read(kept),
        )
          .then(() => snapshot, throwAsSaveFailure)
          .finally(discard);
    } catch (error) {
      await discard();
      throw error;
    }
  };
  return sandbox.provider
    .whileFrozen(sandbox.id, { staysFrozen }, () => work(capture))
    .catch(throwAsSaveFailure);
}

function throwAsSaveFailure(cause: unknown): never {
  if (hasErrno(cause, 'ENOSPC', 'EDQUOT')) throw noRoomFor('memory image');
  if (hasCode(cause, 'store_unavailable', 'sandbox_lost', 'host_disk_full', 'snapshot_failed')) throw cause;
  throw new WritError(
    'snapshot_failed',
    `The memory could not be saved (${messageOf(cause)}). With \`--files-only\`, only the files are saved.`,
    { cause },
  );
}

/** A write that is under way at the save is in doubt in every copy, so a short wait is worth it. */
async function awaitQuietMoment(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<void> {
  const deadline = performance.now() + QUIET_WITHIN_MS;
  await poll(
    async () =>
      performance.now() > deadline ||
      (await openWritesOf(deps, environment, now())).every(({ state }) => state !== 'sent'),
  );
}

/** The background processes' writes that have no clear answer, are about to be sent, or were sent from `since` on. */
async function openWritesOf(
  { ledger }: EnvironmentDependencies,
  environment: PersistentEnvironment,
  since: string,
): Promise<Write[]> {
  const writes: Write[] = [];
  // A write enters the ledger before it leaves the guard's list, so the list is read first.
  for (const { key } of await ledger.operations.withBackgroundProcesses(environment.key))
    writes.push(...WriteGuard.startingWritesOf(key), ...(await ledger.writes.openOrSentSince(key, since)));
  return writes;
}

async function savedProcessesOf(
  { ledger: { operations } }: EnvironmentDependencies,
  environment: PersistentEnvironment,
  { provider, id }: Sandbox,
  writes: Write[],
): Promise<SavedProcess[]> {
  const processes: SavedProcess[] = [];
  for (const owner of await operations.withBackgroundProcesses(environment.key)) {
    const { key, operationId, backgroundProcess, lastRead, cancelRequestedAt } = owner;
    if (!backgroundProcess?.report.running || cancelRequestedAt || (owner.sandboxId ?? key) !== id) continue;
    const attached = await provider.attach(id, backgroundProcess.name);
    if (!attached || (await attached.hasEnded())) continue;
    const route = await operations.routeOf(key);
    const ownNetwork = (route.environment as JsonObject | undefined)?.network ?? {};
    const ownWrites = writes.filter(({ operationKey }) => operationKey === key);
    processes.push({
      ...backgroundProcess,
      startedBy: backgroundProcess.startedBy ?? operationId,
      from: { key, environmentKey: environment.key },
      network: followsWidenings(route as ExecutionRequest & JsonObject) ? undefined : ownNetwork,
      readTo: lastRead?.to,
      writes: [...new Map(ownWrites.map((write) => [write.id, write])).values()],
    });
  }
  return processes;
}

/** The names of the interpreters, servers and screen that no action is calling. A call must not go on in a copy. */
async function idleSessionsOf(
  { ledger }: EnvironmentDependencies,
  environment: PersistentEnvironment,
  sandbox: Sandbox,
): Promise<string[]> {
  const calledBy = ({ recoveryToken }: Operation): unknown => isObject(recoveryToken) && recoveryToken.name;
  const called = (await ledger.operations.listActiveIn(environment.key)).map(calledBy);
  const names: string[] = [];
  for (const prefix of [INTERPRETER_PREFIX, SERVER_PREFIX, DISPLAY_PREFIX])
    for (const { name } of await runningSessionProcesses(sandbox, prefix)) names.push(name);
  return names.filter((name) => !called.includes(name));
}

/** Lets the processes of this host's environments run on, if a worker died while it had them frozen. */
export async function thawAfterRestart(deps: EnvironmentDependencies): Promise<void> {
  const { environments } = deps.ledger;
  const thaw = async (key: string): Promise<void> => {
    const environment = await environments.get(key);
    if (environment.state !== 'ready' || !keepsMemory(environment)) return;
    const { provider, id } = await sandboxOfEnvironment(deps, environment);
    await provider.thaw(id);
  };
  for (const { key, host } of await environments.needingTimers())
    if (host === deps.host.settings.id)
      withEnvironmentLock(deps, key, () => thaw(key)).catch(logFailure('Thawing an environment'));
}
