import type { Network } from '../../egress/networks.js';
import { NO_NETWORK, openNetwork, whileOpen, withoutNetwork } from '../../operation/network.js';
import { networkAccessOf } from '../../request/network-access.js';
import type { Attached, ProcessSetup, ProcessSpec, Sandbox } from '../../sandboxes/provider.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import { asJson, isObject, type Json } from '../../shared/json.js';
import { cancelledBeforeStart, neverStarted, type Outcome } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import type { Offsets } from '../../stores/ledger/operations/live-output.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import type { Recovered, SandboxContext } from '../channel.js';
import { START, sizesOf } from './output-ranges.js';
import { didNotStart, lostWithSandbox, stopFailure, supervisorLost } from './process-channel.js';

// A companion is a process that serves one action after another: an interpreter, or an MCP server.

export const INTERPRETER_PREFIX = 'interpreter-';

export interface SessionProcess {
  name: string;
  attached: Attached;
}

/** What recovery needs of one call to a companion. */
export type Call = { name: string; id: string; from: Offsets; deadline: number; isFresh: boolean };

export async function runningSessionProcesses(
  { provider, id }: Sandbox,
  prefix: string,
): Promise<SessionProcess[]> {
  const running: SessionProcess[] = [];
  for (const name of provider.processNames(id).filter((one) => one.startsWith(prefix))) {
    const attached = await provider.attach(id, name);
    if (attached && !attached.hasEnded()) running.push({ name, attached });
  }
  return running;
}

/** A companion takes one call at a time. A cancel gives up the place in the queue. */
export function inTurnAt<T>(prefix: string, context: SandboxContext, work: () => Promise<T>): Promise<T> {
  const { step, sandbox, cancelled, interrupted } = context;
  const left = AbortSignal.any([cancelled, interrupted]);
  // A call that an earlier worker sent is in no queue of this one.
  const isUnderWay = ({ note, outcome }: Operation): boolean =>
    !outcome && isObject(note) && String(note.name).startsWith(prefix);
  const isFree = async (): Promise<boolean> =>
    !(await step.ledger.operations.busyIn(step.operation.environmentKey ?? '')).some(isUnderWay);
  let hasBegun = false;
  const whenFree = async (): Promise<T> => {
    await poll(isFree, left);
    hasBegun = true;
    return work();
  };
  return step.mutex.take(`${sandbox.id} ${prefix}`, whenFree, left).catch((error) => {
    throw cancelled.aborted && !hasBegun ? cancelledBeforeStart() : error;
  });
}

/** Calls with equal rights have equal marks. */
export function rightsOf({ step: { request, operation } }: SandboxContext): string {
  return fingerprintOf(asJson([request.environment.network, operation.identity]));
}

/** Its login stays the same for equal rights, since clients remember it. It leads somewhere only during a call. */
async function networkOfCompanion(name: string, context: SandboxContext): Promise<Network> {
  const { step, sandbox } = context;
  const reach = networkAccessOf(step.request.environment.network, step.egress.settings.targets);
  return reach
    ? openNetwork(step, reach, sandbox, 'action', { user: `${sandbox.id} ${name} ${rightsOf(context)}` })
    : NO_NETWORK;
}

/** Waits for the answer to a call that an earlier worker sent. A companion that it only started is ended. */
export async function recoverCall(
  call: Call,
  context: SandboxContext,
  observe: (sessionProcess: SessionProcess) => Promise<Outcome>,
): Promise<Recovered> {
  const { provider, id } = context.sandbox;
  const { name } = call;
  if (provider.written(id, name, call.id) === 'none') {
    if (call.isFresh) await provider.kill(id, name);
    return 'never_sent';
  }
  const attached = await provider.attach(id, name);
  if (!attached) return lostWithSandbox(id);
  return whileOpen(
    networkOfCompanion(name, context).catch((error) => withoutNetwork(context.step, error)),
    () => observe({ name, attached }),
  );
}

/** Takes the companion's turn and opens its network for one call, which `make` arms and sends. */
export function callSessionProcess(
  prefix: string,
  context: SandboxContext,
  make: (call: Call, setup: ProcessSetup, running?: SessionProcess) => Promise<Outcome>,
): Promise<Outcome> {
  const { attempt: id, sandbox, timeoutMs } = context;
  return inTurnAt(prefix, context, async () => {
    const [running] = await runningSessionProcesses(sandbox, prefix);
    const name = running?.name ?? prefix + id;
    return whileOpen(networkOfCompanion(name, context), ({ setup }) => {
      const from = running ? sizesOf(running.attached) : START;
      const call = { name, id, from, deadline: Date.now() + timeoutMs, isFresh: !running };
      return make(call, { ...setup, env: { ...setup.env, ...context.setup.env } }, running).catch(
        async (error) => {
          if (running || !hasCode(error, 'provision_failed', 'sandbox_lost')) throw error;
          // Trying again would only fail again. The kill makes sure that it never starts.
          await sandbox.provider.kill(sandbox.id, name);
          return neverStarted(error);
        },
      );
    });
  });
}

export async function startSessionProcess(
  name: string,
  spec: ProcessSpec,
  { sandbox, step }: SandboxContext,
): Promise<SessionProcess> {
  const { provider, id } = sandbox;
  await provider
    .start(id, name, { ...spec, budget: step.request.resourceBudget, takesInput: true })
    .catch((error) => {
      throw error instanceof WritError ? error : didNotStart(messageOf(error));
    });
  const attached = await provider.attach(id, name);
  if (!attached) throw cancelledBeforeStart();
  return { name, attached };
}

export const stopSessionProcess = (note: Json, { provider, id }: Sandbox): Promise<void> =>
  provider.kill(id, (note as Call).name);

/** How a companion ended before it answered. With no exit code it was lost. */
export interface Silence {
  failure?: Failure;
  exitCode?: number;
}

/** Waits until `look` finds the answer. A cancel or the deadline ends the companion, with all that it started. */
export async function awaitAnswer<Answer extends object>(
  { name, attached }: SessionProcess,
  deadline: number,
  look: () => Promise<Answer | undefined>,
  { sandbox: { provider, id }, cancelled, interrupted }: SandboxContext,
): Promise<{ answer: Answer } | Silence> {
  const found = await poll(async () => {
    // Read first: it may answer and then end.
    const isOver = attached.hasEnded() || cancelled.aborted || Date.now() >= deadline;
    return (await look()) ?? isOver;
  }, interrupted);
  if (found !== true) return { answer: found };
  await provider.kill(id, name);
  const end = await attached.ended();
  if (end.kind === 'lost') return { failure: supervisorLost };
  if (end.kind === 'not_started') return { exitCode: 127 };
  // The deadline's own kill counts on the host as a cancel.
  const isLate = end.stoppedFor === 'cancelled' && !cancelled.aborted && Date.now() >= deadline;
  const reason = isLate ? 'timeout' : end.stoppedFor;
  return { exitCode: end.exitCode, failure: reason && stopFailure(reason) };
}
