import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { INTERPRETER_PREFIX, type SessionProcess } from '../../environments/session-processes.js';
import { contentOf } from '../../sandboxes/content.js';
import { INPUTS } from '../../sandboxes/launcher.js';
import { type Output, readRange } from '../../sandboxes/output/output.js';
import type { ProcessSpec } from '../../sandboxes/process-spec.js';
import type { Failure } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { parseExactly } from '../../shared/network/parse-body.js';
import type { Outcome } from '../../shared/outcome.js';
import { countOf, oneLine } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import { outputOf, spoolRanges } from '../common/output-ranges.js';
import {
  awaitAnswer,
  type Call,
  callSessionProcess,
  type EndWithoutAnswer,
  recoverCall,
  startSessionProcess,
  stopSessionProcess,
} from '../common/session-process.js';
import { defineChannel } from '../define-channel.js';
import { type CodePayload, code } from './action.js';
import { withImportsAsCallsWithinTime } from './imports.js';
import { MarkFinder } from './marks.js';

// A driver (driver.py or driver.cts) reads one cell, as JSON, from each line of its stdin. It prints a begin
// marker on stdout and stderr, runs the cell, and prints an end marker on both. On stdout, a line of JSON
// follows, with the cell's value, error and plots.

const drivers = {
  python: { file: 'driver.py', argv: ['python3', '-u'] },
  javascript: { file: 'driver.cjs', argv: ['node'] },
};

const reportSchema = z.object({
  /** The cell's value as JSON text, so that large numbers keep all their digits. */
  value: z.string(),
  error: z.string().nullish(),
  plots: z.array(z.object({ type: z.enum(['png', 'svg', 'jpg']), base64: z.string() })).max(limits.plots),
});
type Report = z.output<typeof reportSchema>;

const marksOf = (id: string): Record<'begin' | 'end', string> => ({
  begin: `\0writ-begin-${id}\0`,
  end: `\0writ-end-${id}\0`,
});
const prefixOf = ({ language }: CodePayload): string => `${INTERPRETER_PREFIX}${language}-`;

export const channel = defineChannel<typeof code, 'sessions'>(code, {
  perform: (payload, context) =>
    callSessionProcess(prefixOf(payload), context, async (call, setup, running) => {
      const source =
        payload.language === 'javascript'
          ? await withImportsAsCallsWithinTime(context.requester, payload.source)
          : payload.source;
      const cell = { ...marksOf(call.id), source, env: setup.env, plots: limits.plots };
      await context.arm(call);
      const sessionProcess =
        running ?? (await startSessionProcess(call.name, await interpreterFor(payload, context), context));
      await sessionProcess.attached.write({ id: call.id, content: contentOf(`${JSON.stringify(cell)}\n`) });
      await context.sent();
      return awaitCellOutcome(payload, call, sessionProcess, context);
    }),
  recover: (payload, recoveryToken, context) =>
    recoverCall(recoveryToken as Call, context, (sessionProcess) =>
      awaitCellOutcome(payload, recoveryToken as Call, sessionProcess, context),
    ),
  stop: stopSessionProcess,
});

/**
 * The interpreter starts without proxy settings, because each cell brings the variables for its own network.
 */
async function interpreterFor(
  { language }: CodePayload,
  { sessions }: SandboxContext<'sessions'>,
): Promise<ProcessSpec> {
  const { file, argv } = drivers[language];
  const setup = await sessions.setupWithoutNetwork();
  const files = { ...setup.files, [file]: contentOf(readFileSync(new URL(file, import.meta.url))) };
  return {
    program: { argv: [...argv, `${INPUTS}/${file}`] },
    setup: { files, env: setup.env },
  };
}

async function awaitCellOutcome(
  { language }: CodePayload,
  call: Call,
  sessionProcess: SessionProcess,
  context: SandboxContext<'sessions'>,
): Promise<Outcome> {
  const { attached } = sessionProcess;
  const { begin, end } = marksOf(call.id);
  const stdout = new MarkFinder(attached.output('stdout'), call.from.stdout, [begin, end, '\n']);
  const stderr = new MarkFinder(attached.output('stderr'), call.from.stderr, [begin, end]);
  const look = async (): Promise<Report | undefined> => {
    const isWhole = [await stdout.look(), await stderr.look()].every(Boolean);
    const [, at = 0, until = 0] = stdout.found;
    return isWhole ? readReport(attached.output('stdout'), at + end.length, until) : undefined;
  };
  const ending = await awaitAnswer(sessionProcess, call.deadline, look, context);
  // Outside a persistent environment, stop the interpreter so that it cannot change the workspace during the
  // save.
  if (!context.leaveRunning) await stopSessionProcess(call, context.sandbox);

  const out = await stdout.between(call.from.stdout);
  const err = await stderr.between(call.from.stderr);
  const { streams, answers } = await spoolRanges(
    outputOf(attached),
    { stdout: out.start, stderr: err.start },
    { stdout: out.end, stderr: err.end },
    context,
  );
  const result = { value: null, ...streams, fresh: call.isFresh };
  const title = `The ${language} cell`;
  if (!('answer' in ending)) {
    const hasBegun = stdout.found.length > 0;
    const effect = ending.exitCode === undefined ? 'unknown' : hasBegun ? 'partial' : 'none';
    return {
      effect,
      summary: `${title} did not end`,
      ranToEnd: false,
      result,
      answers,
      error: failureIn(ending, language, hasBegun),
    };
  }
  const { value, error, plots } = ending.answer;
  const parsed = parseExactly(value, context);
  for (const [at, { type, base64 }] of plots.entries())
    await context.storeReport(`plot-${at + 1}.${type}`, Buffer.from(base64, 'base64'));
  const reportedText = error && oneLine(context.known.maskText(error), 300);
  return {
    effect: 'applied',
    summary: `${title} ${reportedText ? `raised ${oneLine(reportedText, 120)}` : 'ran'}${plots.length > 0 ? `, and drew ${countOf(plots.length, 'plot')}` : ''}`,
    ranToEnd: true,
    result: {
      ...result,
      value: parsed === undefined ? context.known.maskText(value).toWellFormed() : parsed,
    },
    answers,
    error: reportedText
      ? {
          code: 'code_error',
          message: `${reportedText.replace(/\.$/, '')}. Its trace is in result.stderr, and the variables are kept.`,
        }
      : undefined,
  };
}

/** The report is untrusted: the cell runs in the driver's process, and can print a forged report. */
async function readReport(output: Output, from: number, to: number): Promise<Report> {
  try {
    if (to - from > limits.messageBytes) throw new Error();
    return reportSchema.parse(JSON.parse(String(await readRange(output, from, to - from))));
  } catch {
    return { value: 'null', plots: [], error: 'Its value and plots were too large, or garbled' };
  }
}

function failureIn(
  { failure, exitCode }: EndWithoutAnswer,
  language: CodePayload['language'],
  hasBegun: boolean,
): Failure {
  if (failure) return { ...failure, message: `${failure.message} The interpreter's variables are gone.` };
  const message = hasBegun
    ? `The interpreter exited ${exitCode}, and its variables are gone. Read result.stderr; the next cell gets a new one.`
    : `The interpreter exited ${exitCode} before the cell began. Read result.stderr, and check that the sandbox has ${drivers[language].argv[0]}.`;
  return { code: 'code_error', message };
}
