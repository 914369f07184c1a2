import { constants } from 'node:os';
import type { ShellPayload } from '../../shared/actions/shell.js';
import { streamNames } from '../../shared/observation.js';
import { formatSeconds, oneLine } from '../../shared/text.js';
import { exitFailure } from './exit-failure.js';
import { type EndedProcess, processChannel } from './process-channel.js';
import { previewOf } from './spooled-output.js';

const KILLED = 128 + constants.signals.SIGKILL;

export const shellChannel = processChannel<ShellPayload>({
  showsLiveOutput: true,

  async plan({ command, argv = [], cwd, env, stdin }, context) {
    return {
      program: command === undefined ? { argv } : { command },
      cwd,
      env,
      stdin: stdin === undefined ? undefined : await context.content(stdin),
    };
  },

  async conclude({ command, argv = [] }, process, context) {
    const { name, attached, end, failure } = process;
    const result = {
      exitCode: end?.exitCode ?? null,
      // Any other 128 + n may as well be the command's own `exit`.
      signal: failure && end?.exitCode === KILLED ? 'SIGKILL' : null,
      stdout: await previewOf(attached, 'stdout', context),
      stderr: await previewOf(attached, 'stderr', context),
    };
    return {
      effect: !end ? 'unknown' : failure ? 'partial' : 'applied',
      summary: `${oneLine(context.known.maskText(command ?? argv.join(' ')), 80)} ${describeEnd(process)}`,
      ranToEnd: !failure,
      result,
      error: failure ?? exitFailure(end?.exitCode),
      spooled: { process: name, streams: streamNames.filter((stream) => result[stream].bytes > 0) },
    };
  },
});

function describeEnd({ end }: EndedProcess): string {
  if (!end) return 'was lost';
  const how = end.stoppedFor ? `was stopped (${end.stoppedFor})` : `exited ${end.exitCode}`;
  return `${how} after ${formatSeconds(end.usage.wallMs)}`;
}
