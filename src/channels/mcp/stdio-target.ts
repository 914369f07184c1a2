import { runningSessionProcesses, type SessionProcess } from '../../environments/session-processes.js';
import type { Program } from '../../sandboxes/process-spec.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { type Failure, messageOf, WritError } from '../../shared/errors.js';
import { SANDBOX_HOME } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { MiB } from '../../shared/limits.js';
import type { StdioServer } from '../../shared/network/stdio-server.js';
import type { StreamResult } from '../../shared/observation.js';
import { answerLost, type Outcome } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import type { OfferedTools } from '../../shared/tools.js';
import { whileOpen } from '../../shared/while-open.js';
import type { Offsets } from '../../stores/ledger/operations/live-output.js';
import type { Channel, Recovered } from '../channel.js';
import { outputOf, START, sizesOf, spoolRanges } from '../common/output-ranges.js';
import { applySuccessRule } from '../common/remote/success-rule.js';
import { type Call, type EndWithoutAnswer, startSessionProcess } from '../common/session-process.js';
import type { McpPayload } from './action.js';
import type { ServerAddress, ServerContext } from './server-context.js';
import { StdioClient } from './stdio-client.js';
import { assertPinned, concludeList } from './tool-list.js';

type Context = ServerContext & { sandbox: Sandbox };
/** The recovery token of a write. */
type SentCall = Omit<Call, 'isFresh'> & ServerAddress;

/** A server's input and output are kept in files, so one that has carried this much is restarted between calls. */
const RESTART_AFTER_BYTES = 256 * MiB;
const QUOTED_STDERR = 1000;

/** Calls the server of a stdio target, which is started on demand and then kept running. */
export const stdioTargetChannel: Channel<McpPayload, ServerContext> = {
  perform: (payload, context) =>
    context.useSandbox((sandbox, address) => performIn(payload, address, { ...context, sandbox })),
  async recover(payload, recoveryToken, context) {
    const call = recoveryToken as SentCall;
    return recoverIn(payload, call, { ...context, sandbox: await context.sandboxAt(call) });
  },
};

async function performIn(payload: McpPayload, address: ServerAddress, context: Context): Promise<Outcome> {
  const { sandbox, destination, isResend } = context;
  // A resend has no recovery token. It gets a process that no other call shares, which the next call ends if this
  // worker dies: otherwise the resend could still have its effect after a lookup had ruled that out.
  const prefix = isResend ? 'resend-' : `server-${context.settingsHash.slice(0, 12)}-`;
  const server =
    (isResend ? undefined : await findRunning(prefix, context)) ?? (await start(prefix, context));
  if ('effect' in server) return server;
  const outcome = await whileOpen(context.openNetwork(sandbox, server.name, destination.writes), () =>
    converse(payload, server, address, context),
  );
  if (isResend) await sandbox.provider.kill(sandbox.id, server.name);
  return outcome;
}

async function findRunning(prefix: string, context: Context): Promise<SessionProcess | undefined> {
  const [running] = await runningSessionProcesses(context.sandbox, prefix);
  if (!running) return undefined;
  const { stdout, stderr } = await sizesOf(running.attached);
  // The provider closes a process's input once that is as large as the sandbox's disk.
  const mostInputBytes = Math.min(
    RESTART_AFTER_BYTES,
    (context.destination.target.mcp.budget.diskMb * MiB) / 2,
  );
  const isWorn =
    stdout + stderr > RESTART_AFTER_BYTES || (await running.attached.inputBytes()) > mostInputBytes;
  return isWorn ? undefined : running;
}

/** Starts the server in place of any earlier one, and waits for its handshake. Returns an outcome if that fails. */
async function start(prefix: string, context: Context): Promise<SessionProcess | Outcome> {
  const { sandbox, destination, callId, startTimeoutMs } = context;
  const { provider, id } = sandbox;
  const { mcp: settings } = destination.target;
  const { cwd, roots, budget, allow } = settings;
  // With no network, npx would retry for more than a minute before it failed.
  const env = { ...(allow.length === 0 && { npm_config_offline: 'true' }), ...settings.env };
  const isServer = (name: string): boolean => /^(server|resend)-/.test(name);
  for (const name of (await provider.processNames(id)).filter(isServer)) await provider.forget(id, name);

  context.progress(`Starting the server of ${destination.name}`);
  const name = `${prefix}${callId}`;
  // No call has been armed yet, so the server may only read while it starts.
  return whileOpen(context.openNetwork(sandbox, name, false), async ({ setup }) => {
    const spec = { program: programOf(settings), cwd, env, setup };
    const server = await startSessionProcess(name, spec, { sandbox, budget });
    const client = new StdioClient(server, { id: callId, from: START }, { roots }, context);
    const ending = await client
      .until(Date.now() + startTimeoutMs, client.connect())
      .finally(() => client.close());
    if ('answer' in ending && 'value' in ending.answer) return server;
    await provider.kill(id, name);
    if (!('answer' in ending)) return notReached(server, START, ending, context);
    const why = oneLine(
      context.known.maskText(messageOf('error' in ending.answer && ending.answer.error)),
      400,
    );
    const failure: Failure = { code: 'target_unreachable', message: `Its handshake failed (${why}).` };
    return notReached(server, START, { failure }, context);
  });
}

/**
 * npx would take its settings and packages from the workspace, where a tool may have written what a caller chose.
 * So it is pointed at the home, unless the operator has named a folder to run in.
 */
function programOf({ command, argv = [], cwd }: StdioServer): Program {
  if (command !== undefined) return { command };
  const [program, ...rest] = argv;
  return { argv: program === 'npx' && !cwd ? [program, `--prefix=${SANDBOX_HOME}`, ...rest] : argv };
}

async function converse(
  payload: McpPayload,
  server: SessionProcess,
  address: ServerAddress,
  context: Context,
): Promise<Outcome> {
  const { tool, pin, readOnlyHint } = payload;
  const { name: target, writes } = context.destination;
  const from = await sizesOf(server.attached);
  const call = {
    ...address,
    name: server.name,
    id: context.callId,
    from,
    deadline: Date.now() + context.timeoutMs,
  };
  const options = { roots: context.destination.target.mcp.roots, isRead: !writes };
  return whileOpen(Promise.resolve(new StdioClient(server, call, options, context)), async (client) => {
    const lookAtTools = async (): Promise<{ offered?: OfferedTools; isTask: boolean }> => {
      await client.connect();
      const offered = tool === undefined || pin ? await client.list() : undefined;
      return { offered, isTask: tool !== undefined && (await client.needsTask(tool, offered)) };
    };
    if (tool === undefined) await context.arm(null);
    const looked = await client.until(call.deadline, lookAtTools());
    if (!('answer' in looked)) return notReached(server, from, looked, context);
    if ('error' in looked.answer) {
      if (looked.answer.error instanceof WritError) return failed(payload, looked.answer.error.failure);
      // A server that failed the handshake would give the next call the same stored answer.
      await context.sandbox.provider.kill(context.sandbox.id, server.name);
      return client.conclude(looked.answer, whatOf(payload), { writes });
    }
    const { offered = { tools: [], skipped: [] }, isTask } = looked.answer.value;
    if (tool === undefined) return concludeList(target, offered, context);
    if (pin) await assertPinned({ target, tool, pin, readOnlyHint }, offered, context);

    await context.arm(writes ? call : null);
    return finish(payload, call, server, client, client.call(tool, payload.arguments, isTask), context);
  });
}

/** Waits for the answer to a write that an earlier worker armed. */
async function recoverIn(payload: McpPayload, call: SentCall, context: Context): Promise<Recovered> {
  const { sandbox, destination } = context;
  const { provider, id } = sandbox;
  const { name } = call;
  const attached = await provider.attach(id, name);
  const isWritten = (await provider.inputProgress(id, name, call.id)) !== 'none';
  // Only a running server proves that a call was never written: a power cut can lose the end of its stored input.
  if (!attached || (!isWritten && (await attached.hasEnded())))
    return answerLost(whatOf(payload), 'its server and its worker stopped before the answer was recorded');
  if (!isWritten) return 'never_sent';

  const server = { name, attached };
  const client = new StdioClient(
    server,
    call,
    { roots: destination.target.mcp.roots, wasSent: true },
    context,
  );
  return whileOpen(context.reopenNetwork(sandbox, name), () => {
    const calling = client.connect().then(() => client.call(String(payload.tool), payload.arguments, false));
    return finish(payload, call, server, client, calling, context).finally(() => client.close());
  });
}

async function finish(
  payload: McpPayload,
  { deadline, from }: SentCall,
  server: SessionProcess,
  client: StdioClient,
  calling: Promise<JsonObject>,
  context: Context,
): Promise<Outcome> {
  const { destination } = context;
  const { writes } = destination;
  const what = whatOf(payload);
  const ending = await client.until(deadline, calling);
  if ('answer' in ending) {
    const outcome = await client.conclude(ending.answer, what, {
      writes,
      readOnlyHint: payload.readOnlyHint,
      pin: payload.pin,
    });
    return applySuccessRule(destination, outcome);
  }
  if (!writes || !client.isCallSent) return notReached(server, from, ending, context);
  const { result, answers } = await stderrSince(from, server, context);
  return { ...answerLost(what, causeOf(ending)), result, answers };
}

const whatOf = ({ tool = 'tools/list', target }: McpPayload): string => oneLine(`${tool} on ${target}`, 100);

const failed = (payload: McpPayload, error: Failure): Outcome => ({
  effect: 'none',
  summary: `${whatOf(payload)} had no effect`,
  ranToEnd: false,
  error,
});

function causeOf({ failure, exitCode }: EndWithoutAnswer): string {
  if (failure?.code === 'timeout') return 'no answer came within timeoutMs, so the server was stopped';
  if (failure?.code === 'cancelled') return 'was cancelled before its answer came, so the server was stopped';
  return `the server ${failure ? `was stopped (${failure.code})` : `exited ${exitCode}`} before it answered`;
}

/** The outcome when a server fails before a write was sent, or during a read. */
async function notReached(
  server: SessionProcess,
  from: Offsets,
  ending: EndWithoutAnswer,
  context: Context,
): Promise<Outcome> {
  const { name } = context.destination;
  const { result, answers } = await stderrSince(from, server, context);
  const { code = 'target_unreachable', message: reason } = ending.failure ?? {};
  const summary = `The server of ${name} ${from === START ? 'did not start' : 'did not answer'}`;
  const how = {
    timeout: 'It was stopped after timeoutMs.',
    cancelled: 'The call was cancelled.',
    out_of_memory: 'It ran out of memory; raise its `budget.memoryMb`.',
  }[code as string];
  const printed = oneLine(result.stderr.text.slice(-QUOTED_STDERR), QUOTED_STDERR);
  const message = [
    `${summary}, and nothing was changed.`,
    how ?? reason ?? `It exited ${ending.exitCode}.`,
    `Check targets.${name}.mcp in writ.yaml; the next call starts it again.`,
    /ENOTCACHED/.test(result.stderr.text) && 'To install a package, it needs `allow: [npm]`.',
    printed && `Its stderr ends: ${printed}`,
  ];
  const error = { code, message: message.filter(Boolean).join(' ') };
  return { effect: 'none', summary, ranToEnd: false, result, answers, error };
}

async function stderrSince(
  from: Offsets,
  { attached }: SessionProcess,
  context: Context,
): Promise<{ result: { stderr: StreamResult }; answers: string[] }> {
  const to = { ...(await sizesOf(attached)), stdout: from.stdout };
  const { streams, answers } = await spoolRanges(outputOf(attached), from, to, context);
  return { result: { stderr: streams.stderr }, answers };
}
