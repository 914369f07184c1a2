import type { Failure } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import { cancelledBeforeStart } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import type { Offsets } from '../../stores/ledger/live-output.js';
import type { Attached, ProcessSpec, Sandbox } from '../sandboxes/provider.js';
import { sandboxLost } from '../sandboxes/supervised-provider.js';
import type { SandboxContext } from './channel.js';
import { lost, stopMessages } from './process-channel.js';

// A companion is a process that serves one action after another: an interpreter, or an MCP server.

export const INTERPRETER_PREFIX = 'interpreter-';

export interface Companion {
  name: string;
  attached: Attached;
}

/** What recovery needs of one call to a companion. */
export type Call = { name: string; id: string; from: Offsets; deadline: number; isFresh: boolean };

export async function runningCompanions({ provider, id }: Sandbox, prefix: string): Promise<Companion[]> {
  const running: Companion[] = [];
  for (const name of provider.processNames(id).filter((one) => one.startsWith(prefix))) {
    const attached = await provider.attach(id, name);
    if (attached && !attached.hasEnded()) running.push({ name, attached });
  }
  return running;
}

/** A companion takes one call at a time. A cancel gives up the place in the queue. */
export function inTurnAt<T>(
  prefix: string,
  { step, sandbox, cancelled, interrupted }: SandboxContext,
  work: () => Promise<T>,
): Promise<T> {
  const left = AbortSignal.any([cancelled, interrupted]);
  return step.turns.take(`${sandbox.id} ${prefix}`, work, left).catch((error) => {
    throw error === cancelled.reason ? cancelledBeforeStart() : error;
  });
}

export async function startCompanion(
  name: string,
  spec: ProcessSpec,
  { sandbox, step }: SandboxContext,
): Promise<Companion> {
  const { provider, id } = sandbox;
  await provider.start(id, name, { ...spec, budget: step.request.resourceBudget, takesInput: true });
  const attached = await provider.attach(id, name);
  if (!attached) throw cancelledBeforeStart();
  return { name, attached };
}

/** Undefined if the call never reached it. */
export async function companionOf(
  { name, id: callId }: Call,
  { provider, id }: Sandbox,
): Promise<Companion | undefined> {
  if (provider.written(id, name, callId) === 'none') return undefined;
  const attached = await provider.attach(id, name);
  if (!attached) throw sandboxLost(id);
  return { name, attached };
}

export const stopCompanion = (note: Json, { provider, id }: Sandbox): Promise<void> =>
  provider.kill(id, (note as Call).name);

/** How a companion ended before it answered. With no exit code it was lost. */
export interface Silence {
  failure?: Failure;
  exitCode?: number;
}

/** Waits until `look` finds the answer. A cancel or the deadline ends the companion, with all that it started. */
export async function awaitAnswer<Answer extends object>(
  { name, attached }: Companion,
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
  const isLate = !attached.hasEnded() && !cancelled.aborted;
  await provider.kill(id, name);
  const end = await attached.ended();
  if (end.kind === 'lost') return { failure: lost };
  if (end.kind === 'not_started') return { exitCode: 127 };
  const reason = isLate ? 'timeout' : end.stoppedFor;
  return { exitCode: end.exitCode, failure: reason && { code: reason, message: stopMessages[reason] } };
}
