import { createWriteStream } from 'node:fs';
import { constants } from 'node:os';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientChannel } from 'ssh2';
import type { MeteredConnection } from '../../egress/egress-client.js';
import { maskOutput } from '../../sandboxes/output/mask-output.js';
import { previewOutput } from '../../sandboxes/output/output.js';
import { OutputFile } from '../../sandboxes/output/output-file.js';
import { publishOutput } from '../../sandboxes/output/publish-output.js';
import type { Failure } from '../../shared/errors.js';
import { type StreamName, streamNames } from '../../shared/observation.js';
import { answerLost, type Outcome } from '../../shared/outcome.js';
import { formatSeconds } from '../../shared/text.js';
import { commandLineOf } from '../command-fields.js';
import { exitFailure } from '../common/exit-failure.js';
import { describeSpooled } from '../common/remote/answers.js';
import { SendAttempt, TransientError } from '../common/remote/send-attempt.js';
import { defineChannel } from '../define-channel.js';
import { ssh } from './action.js';
import { kill, type RemoteCommand } from './kill.js';
import { type Login, logIn, type SshContext } from './login.js';

/**
 * After the command exits, stop reading once its output is idle this long: a child may keep the output open.
 */
const SILENCE_AFTER_EXIT_MS = 1000;
/**
 * Only a chunk at least this large restarts the SILENCE_AFTER_EXIT_MS wait. Smaller chunks are taken to come
 * from a child that is still running, and not from the command's buffered output.
 */
const BULK_BYTES = 1024;

type Exit = { exitCode: number; signal?: string };
type Stop = 'cancelled' | 'timeout' | 'output_limit';
/** If neither field is set, the connection was lost. */
type End = { exit?: Exit; stop?: { reason: Stop; isConfirmed: boolean } };

const stopAdvice: Record<Stop, string> = {
  cancelled: 'Send a new operationId to run it again',
  timeout: 'Raise timeoutMs if it needs longer',
  output_limit: 'Print less, or raise resourceBudget.egressMb',
};

export const channel = defineChannel(ssh, {
  perform(payload, context) {
    const { target } = context.destination;
    const command = commandLineOf(payload);
    const attempt = (sendAttempt: SendAttempt): Promise<Outcome> =>
      context.egressClient.connect(
        new URL(`https://${target.ssh.authority}`),
        target,
        sendAttempt.signal,
        async (connection) => {
          const login = await logIn(connection.socket, target, context, sendAttempt.signal);
          const files = { stdout: '', stderr: '' };
          for (const stream of streamNames)
            files[stream] = await context.spoolFile(`${context.attempt}/${stream}`);
          await connection.count('sentBytes', Buffer.byteLength(command));
          await sendAttempt.beforeSend(connection.socket);
          const began = Date.now();
          const end = await run(command, { login, connection, files, sendAttempt, context });
          return conclude(end, Date.now() - began, files, sendAttempt, context);
        },
      );
    // A cancel can kill the remote command, so there is no grace period to wait for an answer.
    return SendAttempt.run(context, `${command} on ${payload.target}`, attempt, 0);
  },
});

interface Run {
  login: Login;
  connection: MeteredConnection;
  files: Record<StreamName, string>;
  sendAttempt: SendAttempt;
  context: SshContext;
}

async function run(command: string, { login, connection, files, sendAttempt, context }: Run): Promise<End> {
  const stopped = new Promise<void>((resolve) =>
    sendAttempt.signal.addEventListener('abort', () => resolve()),
  );
  const started = await Promise.race([
    start(login, command),
    stopped.then(() => sleep(SILENCE_AFTER_EXIT_MS)),
  ]);
  if (!started) throw new Error('The host did not say whether it started the command');
  const { channel, exited, closed } = started;
  await context.sent();

  let overflow = (): void => {};
  const overflowed = new Promise<Stop>((resolve) => {
    overflow = () => resolve('output_limit');
  });
  let lastOutputAt = Date.now();
  async function* counted(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of source) {
      const before = lastOutputAt;
      lastOutputAt = Number.POSITIVE_INFINITY;
      if (await connection.count('receivedBytes', chunk.length).then(() => true, overflow)) yield chunk;
      lastOutputAt = chunk.length >= BULK_BYTES || !Number.isFinite(before) ? Date.now() : before;
    }
  }
  const spooling = Promise.all(
    streamNames.map((stream) =>
      pipeline(
        counted(stream === 'stdout' ? channel : channel.stderr),
        createWriteStream(files[stream], { mode: 0o600 }),
      ),
    ),
  );
  const over = new AbortController();
  const outputs = { output: (stream: StreamName) => new OutputFile(files[stream]) };
  const publishing = context.output && publishOutput(outputs, context.output, context.known, over.signal);
  const ending = async (): Promise<End> => {
    const reason = stopped.then(() => (sendAttempt.stopReason === 'timeout' ? 'timeout' : 'cancelled'));
    const first = await Promise.race([exited, closed.then(() => undefined), reason, overflowed]);
    if (typeof first === 'string') {
      const { forcedCommand } = context.destination.target;
      return { stop: { reason: first, isConfirmed: await kill(login, started, forcedCommand) } };
    }
    const exitedAt = Date.now();
    const isQuiet = (): boolean =>
      Date.now() - Math.max(lastOutputAt, exitedAt) > SILENCE_AFTER_EXIT_MS || sendAttempt.signal.aborted;
    while (!isQuiet() && (await Promise.race([closed, sleep(50, 'open')])) === 'open');
    return { exit: first };
  };
  const [end] = await Promise.all([
    ending().finally(() => connection.socket.destroy()),
    spooling.finally(() => over.abort()),
    publishing,
  ]);
  await maskOutput(outputs, context.known);
  return end;
}

function start({ client }: Login, command: string): Promise<RemoteCommand & { exited: Promise<Exit> }> {
  return new Promise((resolve, reject) =>
    client.exec(command, (error, channel: ClientChannel) => {
      if (error) return reject(error);
      const exited = new Promise<Exit>((ended) =>
        channel.once('exit', (code: number | null, signal?: keyof typeof constants.signals) =>
          ended({ exitCode: code ?? 128 + (signal ? (constants.signals[signal] ?? 0) : 0), signal }),
        ),
      );
      const closed = new Promise((ended) => channel.once('close', () => ended(undefined)));
      // Close only stdin. Ending the stream would close the whole SSH channel.
      channel.eof();
      resolve({ channel, exited, closed });
    }),
  );
}

async function conclude(
  { exit, stop }: End,
  wallMs: number,
  files: Run['files'],
  sendAttempt: SendAttempt,
  context: SshContext,
): Promise<Outcome> {
  const { writes } = context.destination;
  if (sendAttempt.stopReason === 'interrupted' || (!exit && !stop && !writes))
    throw new TransientError('The connection was lost');
  const kept = streamNames.map((stream) => describeSpooled(context, stream, files[stream]));
  const [stdout, stderr] = await Promise.all(
    kept.map(async ({ file, uri }) => ({
      ...(await previewOutput(new OutputFile(file), context.previewBytes)),
      uri,
    })),
  );
  const signal = stop?.isConfirmed ? 'SIGKILL' : (exit?.signal ?? null);
  const reported = {
    result: { exitCode: exit?.exitCode ?? null, signal, stdout, stderr },
    answers: kept.flatMap(({ paths }) => paths),
    usage: { wallMs },
  };
  const ended = (how: string): string => `${sendAttempt.what} ${how} after ${formatSeconds(wallMs)}`;
  if (exit) {
    const effect = writes ? 'applied' : 'none';
    return {
      ...reported,
      effect,
      summary: ended(`exited ${exit.exitCode}`),
      ranToEnd: true,
      error: exitFailure(exit.exitCode),
    };
  }
  if (!stop)
    return { ...reported, ...answerLost(sendAttempt.what, 'the connection was lost before it ended') };
  const error: Failure = stop.isConfirmed
    ? { code: stop.reason, message: `It was stopped, and every process is gone. ${stopAdvice[stop.reason]}.` }
    : {
        code: 'stop_unconfirmed',
        message: `Writ tried to stop the command (${stop.reason}), but the host did not confirm that its processes are gone. Check the host, then use \`writ resolve\`.`,
      };
  const effect = stop.isConfirmed ? (writes ? 'partial' : 'none') : 'unknown';
  return {
    ...reported,
    effect,
    summary: ended(stop.isConfirmed ? `was stopped (${stop.reason})` : 'was left'),
    ranToEnd: false,
    error,
  };
}
