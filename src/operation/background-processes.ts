import { setTimeout as sleep } from 'node:timers/promises';
import type { Network } from '../egress/networks.js';
import { environmentKeyOf } from '../environments/dependencies.js';
import { keepsMemory } from '../environments/memory/save.js';
import type { Background } from '../request/persistent-environment.js';
import { maskOutput } from '../sandboxes/output/mask-output.js';
import { maskedFlagOf } from '../sandboxes/output/output.js';
import { publishOutput } from '../sandboxes/output/publish-output.js';
import type { ProcessEnd } from '../sandboxes/process-state.js';
import type { SandboxProcess } from '../sandboxes/sandbox-process.js';
import { logFailure } from '../shared/background-failure.js';
import { messageOf } from '../shared/errors.js';
import { streamNames } from '../shared/observation.js';
import { whileOpen } from '../shared/while-open.js';
import { retryThroughOutage } from '../stores/ledger/database/outage.js';
import { isResumable } from '../stores/ledger/environments/persistent-environment.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import { isIn, RELEASED } from '../stores/ledger/operations/states.js';
import { provenanceOf } from './artifacts/provenance.js';
import { reopenNetwork } from './network.js';
import { type HostContext, loadRequest, type Step, sandboxOf, withStep } from './step.js';

// A process that an action leaves running keeps that action's network, and has its output published and saved, for
// as long as it runs. The ledger lists these processes, so that a new worker can resume supervising them.

const TRY_AGAIN_MS = 2000;
/** A terminal's output is published without delay, so that typed characters echo at once. */
const TERMINAL_SILENCE_MS = 0;
const PAUSED: Background = { running: false, processes: [], stoppedFor: 'paused' };

/**
 * Records a background process and starts supervising it. Returns true if the supervision has taken over
 * `network`.
 */
export async function adoptBackgroundProcess(
  step: Step,
  backgroundProcess: BackgroundProcess,
  network: Network,
): Promise<boolean> {
  const { key } = step.operation;
  if (step.backgroundOperations.has(key)) return false;
  step.backgroundOperations.add(key);
  try {
    // Supervise the process even if the ledger lists it already, as it does when an earlier commit's answer
    // was lost.
    await retryThroughOutage('Recording a background process', () =>
      step.ledger.transitions.addBackgroundProcess(key, backgroundProcess),
    );
  } catch (error) {
    step.backgroundOperations.delete(key);
    throw error;
  }
  void superviseWithRetries(step, key, network);
  return true;
}

/** Starts supervising a process that was restored from memory, and resolves once the process has its network. */
export async function superviseCarriedProcess(deps: HostContext, key: string): Promise<void> {
  if (deps.backgroundOperations.has(key)) return;
  deps.backgroundOperations.add(key);
  await new Promise<void>(
    (resolve) => void superviseWithRetries(deps, key, undefined, resolve).then(resolve),
  );
}

/** Starts supervising each background process of this host that has no supervision yet, as after a restart. */
export async function resumeBackgroundProcesses(deps: HostContext): Promise<void> {
  for (const { key, host } of await deps.ledger.operations.withBackgroundProcesses()) {
    if (host !== deps.host.settings.id || deps.backgroundOperations.has(key)) continue;
    deps.backgroundOperations.add(key);
    void superviseWithRetries(deps, key);
  }
}

/** Waits until a cancelled operation's background process is confirmed to have ended. */
export async function awaitBackgroundEnd({ ledger, operation, interrupted }: Step): Promise<void> {
  await ledger.operations.watch(
    operation.key,
    ({ backgroundProcess }) => !backgroundProcess?.report.running,
    {
      signal: interrupted,
    },
  );
  interrupted.throwIfAborted();
}

async function superviseWithRetries(
  deps: HostContext,
  key: string,
  handedOver?: Network,
  onNetwork?: () => void,
): Promise<void> {
  const { operations, transitions } = deps.ledger;
  for (let network = handedOver; ; network = undefined) {
    try {
      const [operation, request] = await retryThroughOutage('Reading a background process', () =>
        Promise.all([operations.get(key), loadRequest(deps, key)]),
      );
      // Supervision is never interrupted: it ends with the worker, and the next worker resumes it.
      const never = new AbortController().signal;
      await withStep({ ...deps, fault: async () => {} }, operation, request, never, (step) =>
        superviseUntilReleased(step, network, onNetwork),
      );
      deps.backgroundOperations.delete(key);
      return;
    } catch (error) {
      logFailure(`Following the background process of operation ${key}`)(error);
      await network?.close().catch(logFailure('Closing a network'));
      await transitions
        .reportProgress(key, `Trying again: ${messageOf(error)}`)
        .catch(logFailure('Reporting progress'));
      await sleep(TRY_AGAIN_MS);
    }
  }
}

async function superviseUntilReleased(step: Step, network?: Network, onNetwork?: () => void): Promise<void> {
  const { operation, ledger, secrets } = step;
  const { key, backgroundProcess } = operation;
  if (!backgroundProcess) return;
  const { provider, id } = await sandboxOf(step);
  if (backgroundProcess.report.running) {
    if (!network) await ledger.writes.markUnansweredLost(key);
    const attached = await provider.attach(id, backgroundProcess.name);
    const opening = network ? Promise.resolve(network) : reopenNetwork(step);
    const end = await whileOpen(opening, async () => {
      onNetwork?.();
      return attached && publishUntilEnd(step, backgroundProcess, attached);
    });
    const report = {
      ...((await isInMemoryImage(step, id)) ? PAUSED : reportOf(end)),
      ...(attached && (await saveOutput(step, attached))),
    };
    await ledger.environments.touch(environmentKeyOf(operation));
    await ledger.transitions.recordBackgroundEnd(key, { ...backgroundProcess, report });
  } else await network?.close();
  await ledger.operations.watch(key, (latest) => isIn(latest, RELEASED), {});
  await provider.forget(id, backgroundProcess.name);
  await ledger.liveOutput.clear(key);
  await secrets.forgetMinted(key);
  await ledger.transitions.releaseBackgroundProcess(key);
}

async function publishUntilEnd(
  step: Step,
  { name, isTerminal }: BackgroundProcess,
  attached: SandboxProcess,
): Promise<ProcessEnd> {
  const { operation, ledger, known, cancelled } = step;
  const { provider, id } = await sandboxOf(step);
  const over = new AbortController();
  const killing = new Promise<void>((resolve) => {
    for (const signal of [cancelled, over.signal])
      signal.aborted ? resolve() : signal.addEventListener('abort', () => resolve());
  }).then(() => (over.signal.aborted ? undefined : provider.kill(id, name, step.cancelSignal())));
  const publish = ledger.liveOutput.append.bind(ledger.liveOutput, operation.key);
  const [end] = await Promise.all([
    attached.endedEventually(over.signal).finally(() => over.abort()),
    publishOutput(attached, { publish }, known, over.signal, isTerminal ? TERMINAL_SILENCE_MS : undefined),
    killing,
  ]).finally(() => over.abort());
  return end;
}

/** Any other stop of an environment waits for its background processes to end before it is recorded. */
async function isInMemoryImage({ ledger, operation, cancelled }: Step, sandboxId: string): Promise<boolean> {
  const environment = await ledger.environments.get(environmentKeyOf(operation));
  const isSuspended = isResumable(environment) && environment.endedFor !== 'lost';
  return (
    !cancelled.aborted && keepsMemory(environment) && (isSuspended || environment.sandboxId !== sandboxId)
  );
}

function reportOf(end?: ProcessEnd): Background {
  if (end?.kind !== 'exited')
    return { running: false, processes: [], exitCode: null, stoppedFor: 'sandbox_lost' };
  return { running: false, processes: [], exitCode: end.exitCode, stoppedFor: end.stoppedFor };
}

async function saveOutput(
  { operation, artifacts, ledger, known }: Step,
  attached: SandboxProcess,
): Promise<Partial<Background>> {
  const { tenant, key } = operation;
  await maskOutput(attached, known);
  const saved: Partial<Background> = {};
  for (const stream of streamNames) {
    const stats = await attached.output(stream).stat();
    const provenance = provenanceOf(operation, 'output', `background/${stream}`);
    const artifact =
      stats.bytes > 0 ? await attached.saveOutput(stream, { artifacts, provenance }) : undefined;
    if (artifact) await ledger.artifacts.add(tenant, key, [artifact]);
    saved[stream] = { bytes: artifact?.bytes ?? 0, uri: artifact?.uri, ...maskedFlagOf(stats) };
  }
  return saved;
}
