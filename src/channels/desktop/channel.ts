import { beginningOf } from '../../sandboxes/output/output.js';
import { printedBy } from '../../sandboxes/tool-run.js';
import type { Failure } from '../../shared/errors.js';
import type { StreamName } from '../../shared/observation.js';
import type { Outcome } from '../../shared/outcome.js';
import { countOf, oneLine } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import { type EndedProcess, processChannel } from '../common/process-channel.js';
import { Reports, screenshotFile } from '../common/reports.js';
import { defineChannel } from '../define-channel.js';
import { type DesktopPayload, desktop } from './action.js';
import { MAX_DUMP_BYTES, pngOf } from './screenshot.js';
import { scriptFor } from './script.js';

const folderOf = (processName: string): string => `/tmp/.writ-shots-${processName}`;

export const channel = defineChannel(
  desktop,
  processChannel<DesktopPayload>({
    showsLiveOutput: false,
    plan: async (payload, { attempt, leaveRunning }) => ({
      program: { command: scriptFor(payload, folderOf(attempt)) },
      lingers: leaveRunning !== undefined,
    }),
    conclude,
  }),
);

async function conclude(
  { steps }: DesktopPayload,
  { name, attached, end, failure }: EndedProcess,
  context: SandboxContext,
): Promise<Outcome> {
  const headOf = async (stream: StreamName): Promise<string> =>
    context.known.maskText(await beginningOf(attached.output(stream)));
  const lines = (await headOf('stdout')).split('\n');
  const printedAfter = (word: string): string | undefined =>
    lines.find((line) => line.startsWith(`${word} `))?.slice(word.length + 1);
  const stepsDone = lines.filter((line) => line === 'done').length;
  const stopped = (code: Failure['code'], how: string, why?: string): Failure | undefined =>
    why === undefined
      ? undefined
      : {
          code,
          message: `Step ${stepsDone + 1} ${how}: ${why}. Look at result.screenshot, then send the steps that are left.`,
        };
  const error =
    failure ??
    stopped('guard_failed', 'was refused, and did nothing', printedAfter('refused')) ??
    stopped(
      'step_failed',
      'failed',
      printedAfter('failed') ?? (stepsDone < steps.length ? 'its script was ended' : undefined),
    );

  const reports = new Reports(context);
  const saveScreenshot = async (shot: string, path: string): Promise<string | undefined> => {
    const png = await takeScreenshotFile(`${folderOf(name)}/${shot}`, context).catch(() => undefined);
    return png && (await reports.add(path, [png]))?.uri;
  };
  const before = await saveScreenshot('before', 'before.png');
  for (const [at, step] of steps.slice(0, stepsDone).entries())
    if ('screenshot' in step) await saveScreenshot(String(at + 1), screenshotFile(step.screenshot, at + 1));
  const screenshot = await saveScreenshot('after', 'after.png');
  const stderr = error && oneLine(await headOf('stderr'), 2000);
  const hasActed = lines.includes('input');
  return {
    effect: !end ? 'unknown' : !hasActed ? 'none' : error ? 'partial' : 'applied',
    summary: `The desktop took ${error ? `${stepsDone} of ` : ''}${countOf(steps.length, 'step')}`,
    ranToEnd: !error,
    result: {
      untrusted: true,
      stepsDone,
      window: oneLine(printedAfter('window') ?? '', 1000) || null,
      screenshot,
      before,
      printed: stderr || undefined,
    },
    reports: reports.kept,
    error,
  };
}

async function takeScreenshotFile(
  file: string,
  { sandbox: { provider, id } }: SandboxContext,
): Promise<Buffer> {
  const script = `[ -f "$1" ] && head -c ${MAX_DUMP_BYTES} "$1" && rm "$1" && { rmdir "$(dirname "$1")" 2>/dev/null || :; }`;
  const { stdout, finished } = await provider.tool(id, { script, args: [file] });
  const [dump] = await Promise.all([printedBy(stdout), finished]);
  return pngOf(dump);
}
