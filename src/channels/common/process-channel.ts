import { sandboxLost } from '../../sandboxes/errors.js';
import { maskOutput } from '../../sandboxes/output/mask-output.js';
import { publishOutput } from '../../sandboxes/output/publish-output.js';
import type { ProcessSpec } from '../../sandboxes/process-spec.js';
import type { ProcessEnd, StopReason } from '../../sandboxes/process-state.js';
import type { SandboxProcess } from '../../sandboxes/sandbox-process.js';
import { logFailure } from '../../shared/background-failure.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import { streamNames } from '../../shared/observation.js';
import { cancelledBeforeStart, neverStarted, type Outcome } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import type { Channel, ProcessToKeep, Recovered, SandboxContext } from '../channel.js';

export interface EndedProcess {
  name: string;
  attached: SandboxProcess;
  /** Absent when the process's supervisor died, so that its exit is unknown. */
  end?: Extract<ProcessEnd, { kind: 'exited' }>;
  /** Set when the process was stopped or lost. */
  failure?: Failure;
  /** The command has returned, but its child processes are still running and may print more. */
  isLeftRunning?: boolean;
}

/** The parts that differ between channels whose action is one process. */
export interface ProcessChannelOptions<Payload, Context> {
  showsLiveOutput: boolean;
  /** Whether a person types into the process's terminal, so that no output may be held back. */
  echoesKeys?(payload: Payload): boolean;
  /** Says which process to start. */
  plan(payload: Payload, context: Context): Promise<ProcessSpec>;
  /**
   * Called once the process has started. Returning an outcome ends the action without waiting for the
   * process.
   */
  onStart?(
    payload: Payload,
    name: string,
    attached: SandboxProcess,
    context: Context,
  ): Promise<Outcome | undefined>;
  /** Builds the action's outcome once the process has ended. */
  conclude(payload: Payload, process: EndedProcess, context: Context): Promise<Outcome>;
}

const stopMessages: Record<StopReason, string> = {
  cancelled: 'It was cancelled, and every process is gone. Send a new operationId to run it again.',
  timeout: 'It reached its time limit, and every process is gone. Raise timeoutMs if it needs longer.',
  out_of_memory: 'It ran out of memory. Raise resourceBudget.memoryMb, or use less.',
  process_limit:
    'It had more processes and threads than its limit. Raise resourceBudget.pids, or start fewer.',
  disk_full: 'It filled its disk. Raise resourceBudget.diskMb, or write less.',
  host_disk_full:
    "The host's disk had no room for its output or its sandbox's files, so it was stopped. Free some space, and check what it had done before you run it again.",
  output_limit: 'It printed more than can be kept. Print less, or raise sandbox.maxOutputMb in writ.yaml.',
};

export const stopFailure = (reason: StopReason): Failure => ({ code: reason, message: stopMessages[reason] });

export const lostFailure = ({
  cause = 'Its supervisor died, as in a reboot.',
  mayStillRun,
}: Extract<ProcessEnd, { kind: 'lost' }>): Failure => ({
  code: 'sandbox_lost',
  message: `${cause} How far it got is not known. ${mayStillRun ? 'It may still be running, though with no network.' : 'No process is left.'} Read its output and artifacts, then use \`writ resolve\`.`,
});

export function lostWithSandbox(sandboxId: string): Outcome {
  return {
    effect: 'unknown',
    summary: 'It was lost',
    ranToEnd: false,
    error: sandboxLost(sandboxId).failure,
  };
}

/** Builds a channel whose action is one supervised process. The recovery token is the process's name. */
export function processChannel<Payload, Context extends SandboxContext = SandboxContext>(
  options: ProcessChannelOptions<Payload, Context>,
): Channel<Payload, Context> {
  async function awaitOutcome(payload: Payload, recoveryToken: Json, context: Context): Promise<Recovered> {
    const { provider, id } = context.sandbox;
    const name = String(recoveryToken);
    // `fence` returns true if the process never started, and then makes sure that it never will.
    const attached = (await provider.fence(id, name)) ? undefined : await provider.attach(id, name);
    if (!attached) return 'never_sent';
    const early = await options.onStart?.(payload, name, attached, context);
    if (early) return early;
    const began = context.startedAtMs ?? Date.now();
    const end = await publishUntilEnd(
      attached,
      name,
      context,
      options.showsLiveOutput,
      options.echoesKeys?.(payload),
    );
    if (end.kind === 'returned') {
      const exited = {
        kind: 'exited',
        exitCode: end.exitCode,
        usage: { wallMs: Date.now() - began },
      } as const;
      const outcome = await options.conclude(
        payload,
        { name, attached, end: exited, isLeftRunning: true },
        context,
      );
      await leaveRunning(attached, { name, takesInput: false, isTerminal: false }, context);
      return { ...outcome, usage: exited.usage };
    }
    await maskOutput(attached, context.known);
    // Ask the output files whether they were masked, because an earlier worker may have done the masking.
    for (const stream of streamNames)
      if ((await attached.output(stream).stat()).isMasked) context.known.hasMasked = true;
    if (end.kind === 'not_started') return startFailure(end.reason, context);
    if (end.kind === 'lost')
      return options.conclude(payload, { name, attached, failure: lostFailure(end) }, context);
    const failure = end.stoppedFor && stopFailure(end.stoppedFor);
    return {
      ...(await options.conclude(payload, { name, attached, end, failure }, context)),
      usage: end.usage,
    };
  }

  return {
    async perform(payload, context) {
      const { provider, id } = context.sandbox;
      const spec = {
        timeoutMs: context.timeoutMs,
        ...processDefaultsOf(context),
        ...(await options.plan(payload, context)),
      };
      // Open stdin once before `arm`. If the artifact store is down, the step then fails while it can still
      // be retried.
      (await spec.stdin?.open())?.destroy();
      await context.arm(context.attempt);
      const startError: unknown = await provider.start(id, context.attempt, spec).catch((error) => error);
      if (hasCode(startError, 'store_unavailable')) throw startError;
      await context.sent();
      // A start that threw may still have launched the process, so ask the provider.
      const outcome = await awaitOutcome(payload, context.attempt, context);
      return outcome === 'never_sent'
        ? startFailure(messageOf(startError ?? 'it was stopped first'), context)
        : outcome;
    },
    async recover(payload, recoveryToken, context) {
      const { provider, id } = context.sandbox;
      if ((await provider.list()).includes(id)) return awaitOutcome(payload, recoveryToken, context);
      // The sandbox is gone, and with it the record of whether the process started.
      return lostWithSandbox(id);
    },
    stop: (recoveryToken, sandbox, signal) =>
      sandbox.provider.kill(sandbox.id, String(recoveryToken), signal),
  };
}

/** The network setup, resource limits and PATH that every process of an action gets. */
export function processDefaultsOf({
  setup,
  budget,
  homeTools,
}: SandboxContext): Pick<ProcessSpec, 'setup' | 'budget' | 'homeTools'> {
  return { setup, budget, homeTools };
}

/** Waits until the process has started, then registers it as a background process. */
export async function leaveRunning(
  attached: SandboxProcess,
  process: ProcessToKeep,
  context: SandboxContext,
): Promise<void> {
  const look = async (): Promise<string[] | false> => {
    const commands = await attached.commands();
    return (commands.length > 0 || (await attached.hasEnded())) && commands;
  };
  await context.leaveRunning?.(process, await poll(look, context.interrupted));
}

/** The main program has exited, but processes that it started are still running. */
type Returned = { kind: 'returned'; exitCode: number };

async function returnOrEnd(
  attached: SandboxProcess,
  { cancelled, interrupted }: SandboxContext,
): Promise<ProcessEnd | Returned> {
  const returned = async (): Promise<Returned | undefined> => {
    const exitCode = await attached.programExitCode();
    return exitCode === undefined || cancelled.aborted ? undefined : { kind: 'returned', exitCode };
  };
  const seen = await poll(async () => (await attached.hasEnded()) || returned(), interrupted);
  return seen === true ? attached.ended(interrupted) : seen;
}

async function publishUntilEnd(
  attached: SandboxProcess,
  name: string,
  context: SandboxContext,
  live: boolean,
  echoesKeys = false,
): Promise<ProcessEnd | Returned> {
  const { sandbox, cancelled, interrupted, output } = context;
  const ended = new AbortController();
  // If this kill fails, the workflow still kills the process, with retries.
  const kill = (): void =>
    void sandbox.provider
      .kill(sandbox.id, name, context.cancelSignal())
      .catch(logFailure(`Killing a process of sandbox ${sandbox.id}`));
  if (cancelled.aborted) kill();
  cancelled.addEventListener('abort', kill, { signal: ended.signal });
  const [end] = await Promise.all([
    (context.leaveRunning ? returnOrEnd(attached, context) : attached.ended(interrupted)).finally(() =>
      ended.abort(),
    ),
    live &&
      output &&
      publishOutput(attached, output, context.known, ended.signal, echoesKeys ? 0 : undefined),
  ]);
  return end;
}

export const didNotStart = (reason: string): WritError =>
  new WritError('provision_failed', `The process did not start: ${reason}. Run \`writ doctor\`.`);

function startFailure(reason: string, { cancelled }: SandboxContext): Outcome {
  return neverStarted(cancelled.aborted ? cancelledBeforeStart() : didNotStart(reason));
}
