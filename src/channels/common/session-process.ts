import { runningSessionProcesses, type SessionProcess } from '../../environments/session-processes.js';
import type { ProcessSetup, ProcessSpec } from '../../sandboxes/process-spec.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import { cancelledBeforeStart, neverStarted, type Outcome } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import { whileOpen } from '../../shared/while-open.js';
import type { Offsets } from '../../stores/ledger/operations/live-output.js';
import type { Recovered, SandboxContext } from '../channel.js';
import { START, sizesOf } from './output-ranges.js';
import { didNotStart, lostFailure, lostWithSandbox, stopFailure } from './process-channel.js';

/**
 * One call to a session process (an interpreter or MCP server that serves many actions). Stored as the
 * recovery token. `from` is where the call's output begins, and `isFresh` means that this call started the
 * process.
 */
export type Call = { name: string; id: string; from: Offsets; deadline: number; isFresh: boolean };

/**
 * Waits for the answer to a call that an earlier worker sent. If that worker started the process but never
 * sent the call, the process is killed.
 */
export async function recoverCall(
  call: Call,
  context: SandboxContext<'sessions'>,
  observe: (sessionProcess: SessionProcess) => Promise<Outcome>,
): Promise<Recovered> {
  const { provider, id } = context.sandbox;
  const { name } = call;
  if ((await provider.inputProgress(id, name, call.id)) === 'none') {
    if (call.isFresh) await provider.kill(id, name);
    return 'never_sent';
  }
  const attached = await provider.attach(id, name);
  if (!attached) return lostWithSandbox(id);
  return whileOpen(context.sessions.reopenNetwork(name), () => observe({ name, attached }));
}

/** Locks the session process and opens its network for one call. `send` must arm and send the call. */
export function callSessionProcess(
  prefix: string,
  context: SandboxContext<'sessions'>,
  send: (call: Call, setup: ProcessSetup, running?: SessionProcess) => Promise<Outcome>,
): Promise<Outcome> {
  const { attempt: id, sandbox, timeoutMs } = context;
  return context.sessions.takeTurn(prefix, async () => {
    const [running] = await runningSessionProcesses(sandbox, prefix);
    const name = running?.name ?? prefix + id;
    return whileOpen(context.sessions.openNetwork(name), async ({ setup }) => {
      const from = running ? await sizesOf(running.attached) : START;
      const call = { name, id, from, deadline: Date.now() + timeoutMs, isFresh: !running };
      return send(call, { ...setup, env: { ...setup.env, ...context.setup.env } }, running).catch(
        async (error) => {
          if (running || !hasCode(error, 'provision_failed', 'sandbox_lost')) throw error;
          // Report the failed start as the outcome, because a retry would fail the same way. The kill ensures
          // that the process cannot still start later.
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
  { sandbox, budget, homeTools }: Pick<ProcessSpec, 'budget' | 'homeTools'> & { sandbox: Sandbox },
): Promise<SessionProcess> {
  const { provider, id } = sandbox;
  await provider.start(id, name, { ...spec, budget, homeTools, takesInput: true }).catch((error) => {
    throw error instanceof WritError ? error : didNotStart(messageOf(error));
  });
  const attached = await provider.attach(id, name);
  if (!attached) throw cancelledBeforeStart();
  return { name, attached };
}

export const stopSessionProcess = (recoveryToken: Json, { provider, id }: Sandbox): Promise<void> =>
  provider.kill(id, (recoveryToken as Call).name);

/** How a session process ended without answering. No exit code means that its supervisor died. */
export interface EndWithoutAnswer {
  failure?: Failure;
  exitCode?: number;
}

/**
 * Polls `look` until it finds the answer. A cancel or the deadline kills the session process and its
 * children.
 */
export async function awaitAnswer<Answer extends object>(
  { name, attached }: SessionProcess,
  deadline: number,
  look: () => Promise<Answer | undefined>,
  {
    sandbox: { provider, id },
    cancelled,
    interrupted,
  }: Pick<SandboxContext, 'sandbox' | 'cancelled' | 'interrupted'>,
): Promise<{ answer: Answer } | EndWithoutAnswer> {
  const found = await poll(async () => {
    // Check for the process's end before reading its output, because the process may answer and then exit.
    const isOver = (await attached.hasEnded()) || cancelled.aborted || Date.now() >= deadline;
    return (await look()) ?? isOver;
  }, interrupted);
  if (found !== true) return { answer: found };
  await provider.kill(id, name);
  const end = await attached.ended();
  if (end.kind === 'lost') return { failure: lostFailure(end) };
  if (end.kind === 'not_started') return { exitCode: 127 };
  // The provider records the kill above as a cancel, even when the deadline caused it.
  const isLate = end.stoppedFor === 'cancelled' && !cancelled.aborted && Date.now() >= deadline;
  const reason = isLate ? 'timeout' : end.stoppedFor;
  return { exitCode: end.exitCode, failure: reason && stopFailure(reason) };
}
