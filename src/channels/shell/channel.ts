import { constants } from 'node:os';
import { limits } from '../../shared/limits.js';
import { streamNames } from '../../shared/observation.js';
import type { Outcome } from '../../shared/outcome.js';
import { formatSeconds, oneLine } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import type { TerminalSize } from '../command-fields.js';
import { exitFailure } from '../common/exit-failure.js';
import { outputOf, START, sizesOf, spoolRanges } from '../common/output-ranges.js';
import { previewOf } from '../common/preview.js';
import { type EndedProcess, leaveRunning, processChannel } from '../common/process-channel.js';
import { defineChannel } from '../define-channel.js';
import { type ShellPayload, shell } from './action.js';

const KILLED = 128 + constants.signals.SIGKILL;
const DEFAULT_TERMINAL: TerminalSize = { rows: 24, columns: 80 };

const titleOf = ({ command, argv = [] }: ShellPayload, { known }: SandboxContext): string =>
  oneLine(known.maskText(command ?? argv.join(' ')), 80);

/** A background action's stdin stays open, unless the payload gave `stdin` and there is no terminal. */
const takesInput = ({ background, stdin, tty }: ShellPayload): boolean =>
  background && (stdin === undefined || tty !== false);

export const channel = defineChannel(
  shell,
  processChannel<ShellPayload>({
    showsLiveOutput: true,
    echoesKeys: ({ interactive, tty }) => interactive === true && tty !== false,

    async plan(payload, context) {
      const { command, argv = [], cwd, env, stdin, tty, background } = payload;
      // Pass a background command as the argument of `sh -c`, so that the shell can exec it. Otherwise the
      // shell would stay as the parent, and would get the signals meant for the program.
      const isArgument =
        background && command !== undefined && Buffer.byteLength(command) <= limits.argumentBytes;
      return {
        program: command === undefined ? { argv } : { command, isArgument },
        cwd,
        env,
        stdin: stdin === undefined ? undefined : await context.content(stdin),
        terminal: tty === true ? DEFAULT_TERMINAL : tty || undefined,
        // Only the operation's own action has a tunnel. A probe would wait for input that cannot come.
        takesInput: takesInput(payload) || (payload.interactive && context.by === 'action'),
        sharesPids: context.sharesPids,
        // Processes started in a terminal end when the terminal closes.
        lingers: context.leaveRunning !== undefined && !tty,
        ...(background && context.leaveRunning && { timeoutMs: undefined }),
      };
    },

    async onStart(payload, name, attached, context) {
      if (!payload.background || !context.leaveRunning) return undefined;
      await leaveRunning(
        attached,
        { name, takesInput: takesInput(payload), isTerminal: payload.tty !== false },
        context,
      );
      return {
        effect: 'applied',
        summary: `${titleOf(payload, context)} was started`,
        ranToEnd: true,
        result: { running: true },
      };
    },

    conclude: (payload, process, context) => concludeCommand(titleOf(payload, context), process, context),
  }),
);

/** Builds the outcome of a command that has ended. `title` names the command in the summary. */
export async function concludeCommand(
  title: string,
  process: EndedProcess,
  context: SandboxContext,
): Promise<Outcome> {
  const { end, failure } = process;
  const { streams, ...saved } = await outputsOf(process, context);
  return {
    ...saved,
    effect: !end ? 'unknown' : failure ? 'partial' : 'applied',
    summary: `${title} ${describeEnd(process)}`,
    ranToEnd: !failure,
    result: {
      exitCode: end?.exitCode ?? null,
      // Report a signal only when Writ killed the command. Otherwise a code such as 137 could also come from
      // the command's own `exit 137`.
      signal: failure && end?.exitCode === KILLED ? 'SIGKILL' : null,
      ...streams,
    },
    error: failure ?? exitFailure(end?.exitCode),
  };
}

async function outputsOf(
  { name, attached, isLeftRunning }: EndedProcess,
  context: SandboxContext,
): Promise<Pick<Outcome, 'spooled' | 'answers'> & { streams: Outcome['result'] }> {
  if (isLeftRunning) return spoolRanges(outputOf(attached), START, await sizesOf(attached), context);
  const streams = {
    stdout: await previewOf(attached, 'stdout', context),
    stderr: await previewOf(attached, 'stderr', context),
  };
  return {
    streams,
    spooled: { process: name, streams: streamNames.filter((stream) => streams[stream].bytes > 0) },
  };
}

function describeEnd({ end, isLeftRunning }: EndedProcess): string {
  if (!end) return 'was lost';
  const how = end.stoppedFor ? `was stopped (${end.stoppedFor})` : `exited ${end.exitCode}`;
  return `${how} after ${formatSeconds(end.usage.wallMs)}${isLeftRunning ? ', and left processes running' : ''}`;
}
