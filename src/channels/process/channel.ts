import { readRange } from '../../sandboxes/output/output.js';
import type { SandboxProcess } from '../../sandboxes/sandbox-process.js';
import { WritError } from '../../shared/errors.js';
import { streamNames } from '../../shared/observation.js';
import { answerLost, neverStarted, type Outcome } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import { TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { SILENCE_MS } from '../../shared/secrets/masking-stream.js';
import type { Offsets } from '../../stores/ledger/operations/live-output.js';
import type { BackgroundProcess } from '../../stores/ledger/operations/operation.js';
import type { SandboxContext } from '../channel.js';
import { type OpenOutput, outputOf, sizesOf, spoolRanges } from '../common/output-ranges.js';
import { defineChannel } from '../define-channel.js';
import { type ProcessPayload, processAction } from './action.js';

const closed = (why: string): WritError =>
  new WritError('process_closed', `${why}. Read it with op: read, or start another.`);

/** Reads from, writes to and signals a background process that another operation started. */
export const channel = defineChannel<typeof processAction, 'background'>(processAction, {
  async perform(payload, context) {
    const { attempt, sandbox } = context;
    const { process } = await context.background.lookUp();
    if (payload.op === 'read') return report(payload, context);
    const attached = await sandbox.provider.attach(sandbox.id, process.name);
    if (!attached || (await attached.hasEnded())) throw closed('The process has ended');
    if (['write', 'attach'].includes(payload.op) && !process.takesInput)
      throw closed('Only a background action with no `stdin` of its own takes input');
    if (payload.op === 'resize' && !process.isTerminal) throw closed('The process has no terminal');
    const content =
      payload.op === 'write' && payload.input !== undefined
        ? await context.content(payload.input)
        : undefined;
    await context.arm(['write', 'signal'].includes(payload.op) ? attempt : null);
    if (payload.op === 'signal') await attached.signal(payload.signal);
    if (payload.op === 'resize') await attached.resize(payload);
    if (payload.op === 'write' && !(await attached.write({ id: attempt, content, eof: payload.eof })))
      return neverStarted(closed('Its stdin was closed, or has had more than resourceBudget.diskMb'));
    await context.sent();
    return report(payload, context);
  },

  async recover(payload, recoveryToken, context) {
    const { provider, id } = context.sandbox;
    const { process } = await context.background.lookUp();
    const written =
      payload.op === 'write' && (await provider.inputProgress(id, process.name, String(recoveryToken)));
    if (written === 'none') return 'never_sent';
    return written === 'all'
      ? report(payload, context)
      : answerLost(`The ${payload.op}`, 'its worker stopped midway');
  },
});

/** Reports the process's state. Only a read, or an op with `waitMs`, consumes the new output. */
async function report(
  { op, operationId, waitMs }: ProcessPayload,
  given: SandboxContext<'background'>,
): Promise<Outcome> {
  const { background, sandbox, cancelled, interrupted } = given;
  const { name } = (await background.lookUp()).process;
  const context = { ...given, known: new TrackedSecrets(await background.secretsToMask()) };
  const attached = await sandbox.provider.attach(sandbox.id, name);
  const deadline = Date.now() + Math.min(waitMs ?? 0, context.timeoutMs);
  await poll(async () => {
    const { process, unreadFrom: from } = await background.lookUp();
    // The ledger records the exit shortly after the process ends, so keep waiting for that record.
    if (process.report.running && (!attached || (await attached.hasEnded()))) return cancelled.aborted;
    const to = await readableOffsetsOf(process, attached, context);
    const hasNewOutput = op !== 'signal' && streamNames.some((stream) => to[stream] > from[stream]);
    return !process.report.running || hasNewOutput || cancelled.aborted || Date.now() >= deadline;
  }, interrupted);

  return background.takeTurn(async () => {
    const { process, unreadFrom: from } = await background.lookUp();
    const { running, exitCode = null, stoppedFor } = process.report;
    const to =
      op === 'read' || waitMs !== undefined ? await readableOffsetsOf(process, attached, context) : from;
    const open = running && attached ? outputOf(attached) : savedOutputOf(process, context);
    const { streams, answers } = await spoolRanges(open, from, to, context);
    if (to !== from) await background.recordRead(from, to);
    return {
      effect: op === 'write' || op === 'signal' ? 'applied' : 'none',
      summary: `${operationId} ${running ? 'is running' : `has ended (${stoppedFor ?? `exit ${exitCode}`})`}`,
      ranToEnd: true,
      result: { running, exitCode, stoppedFor, ...streams },
      answers,
    };
  });
}

function savedOutputOf(
  { report }: BackgroundProcess,
  { background }: SandboxContext<'background'>,
): OpenOutput {
  return async (stream, start) => {
    const { uri, masked } = report[stream] ?? {};
    if (!uri) throw new Error(`The process has no saved ${stream}`);
    return { content: await background.openSavedOutput(uri, start), masked };
  };
}

/**
 * How far each stream may be read. While a stream is growing, a tail that may be the start of a secret or of
 * a UTF-8 character is held back.
 */
async function readableOffsetsOf(
  { report }: BackgroundProcess,
  attached: SandboxProcess | undefined,
  { known }: SandboxContext<'background'>,
): Promise<Offsets> {
  if (!report.running || !attached)
    return { stdout: report.stdout?.bytes ?? 0, stderr: report.stderr?.bytes ?? 0 };
  const sizes = await sizesOf(attached);
  for (const stream of streamNames.filter((stream) => sizes[stream] > 0)) {
    const output = attached.output(stream);
    const isSilent = Date.now() - (await output.stat()).modifiedAtMs > SILENCE_MS;
    const length = Math.min(sizes[stream], Math.max(known.margin, 3));
    const tail = await readRange(output, sizes[stream] - length, length);
    const halfCharacterBytes =
      /([\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})$/.exec(tail.toString('latin1'))?.[0]
        .length ?? 0;
    sizes[stream] -= isSilent
      ? known.unfinishedToken(tail)
      : Math.max(known.undecided(tail), halfCharacterBytes);
  }
  return sizes;
}
