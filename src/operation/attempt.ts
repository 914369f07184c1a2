import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { type Action, destinationOf, needsOfAction } from '../channels/actions.js';
import type {
  ChannelContext,
  FullSandboxContext,
  ProcessToKeep,
  Recovered,
  RemoteContext,
} from '../channels/channel.js';
import type { Destination } from '../channels/define-action.js';
import { channelOf } from '../channels/load-channel.js';
import type { ServerContext } from '../channels/mcp/server-context.js';
import type { Network } from '../egress/networks.js';
import { DISPLAY } from '../environments/display.js';
import { hasDisplay } from '../request/needs.js';
import { asTyped } from '../sandboxes/launcher.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { sha256 } from '../shared/fingerprint.js';
import type { Json } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { Outcome } from '../shared/outcome.js';
import { TrackedSecrets } from '../shared/secrets/known-secrets.js';
import { oneLine } from '../shared/text.js';
import { whileOpen } from '../shared/while-open.js';
import { artifactUri } from '../stores/artifacts/artifacts.js';
import { provenanceOf } from './artifacts/provenance.js';
import { adoptBackgroundProcess } from './background-processes.js';
import { resolveContent } from './contents.js';
import { flagMasked } from './mask-flags.js';
import { networkContextOf, networkFor, openEgressClient } from './network.js';
import { serverContextOf } from './servers/context.js';
import { stdioTargetOf } from './servers/target.js';
import { backgroundServices } from './services/background.js';
import { browserServices } from './services/browser.js';
import { lifecycleServices, type RunChecks } from './services/lifecycle.js';
import { sessionServices } from './services/sessions.js';
import { type Step, sandboxOf } from './step.js';

/** One try of an action: the operation's own action, or a supporting one such as a probe, a git clone or a cancel. */
export interface Attempt extends Pick<ChannelContext, 'arm'> {
  action: Action;
  /** Who is acting, for the request log: the action, a probe, or the clone that fills the workspace. */
  by: EgressEvent['by'];
  /** The number of this try. Set only for the operation's own action, whose output is shown and saved. */
  round?: number;
  /** Set when a write that is in doubt is sent again. */
  resend?: RemoteContext['resend'];
  /** A time limit that is shorter than the request's. */
  timeoutMs?: number;
  /** Called just after the irreversible request is sent. Tests crash the worker here. */
  sent?(): Promise<void>;
  /** Runs readiness checks. Set only for the operation's own action, which may have to wait for an environment. */
  check?: RunChecks;
  /** Default: the operation's own sandbox. */
  sandbox?: Sandbox;
  /** By default, only the operation's own action has the home's programs on PATH. */
  homeTools?: FullSandboxContext['homeTools'];
  /** Default: the environment's network. */
  network?(): Promise<Network>;
}

/** Runs an action through its channel. */
export function perform(step: Step, attempt: Attempt): Promise<Outcome> {
  const { action } = attempt;
  return withContext(step, attempt, async (context) => {
    const outcome = await (await channelOf(action, stdioTargetOf(step, action))).perform(
      action.actionPayload,
      context,
    );
    return flagMasked(outcome, context.known.hasMasked);
  });
}

/** Asks the action's channel how an earlier attempt ended. Undefined when the channel has no way to find out. */
export async function recover(
  step: Step,
  attempt: Attempt,
  recoveryToken: Json,
): Promise<Recovered | undefined> {
  const { action } = attempt;
  const { recover: ask } = await channelOf(action, stdioTargetOf(step, action));
  if (!ask) return undefined;
  return withContext(step, attempt, async (context) => {
    const found = await ask(action.actionPayload, recoveryToken, context);
    return !found || found === 'never_sent' ? found : flagMasked(found, context.known.hasMasked);
  });
}

/** An attempt that is safe to repeat, such as a probe or a git clone, and so records nothing before it starts. */
export function readOnlyAttempt(step: Step, action: Action, by: Attempt['by']): Attempt {
  return { action, by, arm: async () => step.cancelled.throwIfAborted() };
}

/** Builds the context that the action's declaration asks for, and closes its network after `work`. */
async function withContext<T>(
  step: Step,
  attempt: Attempt,
  work: (context: ChannelContext) => Promise<T>,
): Promise<T> {
  if (needsOfAction(attempt.action).sandbox) return withSandboxContext(step, attempt, work);
  const destination = destinationOf(attempt.action, networkContextOf(step));
  return destination ? withRemoteContext(step, attempt, destination, work) : work(contextOf(step, attempt));
}

async function withSandboxContext<T>(
  step: Step,
  attempt: Attempt,
  work: (context: FullSandboxContext) => Promise<T>,
): Promise<T> {
  const { operation, request, ledger, artifacts, interrupted } = step;
  const { action, by, round } = attempt;
  const context = contextOf(step, attempt);
  const sandbox = attempt.sandbox ?? (await sandboxOf(step));
  const network = await (attempt.network?.() ?? networkFor(step, action, sandbox, by));
  const { env, files } = network.setup;
  // Other commands must not take over an approved action, by signalling it or by shadowing a program that it runs.
  const isApproved = operation.ticket.approvalId !== undefined;
  const isOwnAction = round !== undefined;
  let isHandedOver = false;
  const leaveRunning = async (process: ProcessToKeep, commands: string[]): Promise<void> => {
    const { actionPayload, environment } = request;
    const typed = ('command' in actionPayload && actionPayload.command) || environment.start;
    const processes = asTyped(commands, typed)
      .slice(0, limits.namedProcesses)
      .map((line) => oneLine(context.known.maskText(line), 120));
    isHandedOver = await adoptBackgroundProcess(
      step,
      { ...process, report: { running: true, processes } },
      network,
    );
  };
  try {
    return await work({
      ...context,
      sandbox,
      by,
      setup: { files, env: { ...env, ...(hasDisplay(request) && { DISPLAY }), ...request.environment.env } },
      budget: request.resourceBudget,
      homeTools: attempt.homeTools ?? (isOwnAction ? (isApproved ? 'last' : 'first') : undefined),
      sharesPids: isOwnAction && !isApproved,
      requester: { owner: operation.tenant, signal: interrupted },
      startedAtMs: operation.startedAt ? Date.parse(operation.startedAt) : undefined,
      leaveRunning: request.binding && isOwnAction ? leaveRunning : undefined,
      progress: step.progress,
      cancelSignal: step.cancelSignal,
      async storeReport(path, content) {
        const report = await artifacts.storeStream(
          Readable.from([content]),
          provenanceOf(operation, 'report', path),
        );
        await ledger.artifacts.add(operation.tenant, operation.key, [report]);
      },
      sessions: sessionServices(step, sandbox),
      browser: browserServices(step, by),
      background: backgroundServices(step),
      lifecycle: lifecycleServices(step, attempt.check),
    });
  } finally {
    if (!isHandedOver) await network.close();
  }
}

async function withRemoteContext<T>(
  step: Step,
  attempt: Attempt,
  destination: Destination,
  work: (context: RemoteContext | ServerContext) => Promise<T>,
): Promise<T> {
  const { operation, spool, installationId } = step;
  const { by, round, resend } = attempt;
  const context = contextOf(step, attempt);
  // `recovery.cancel` is the only supporting attempt that writes. It must not reuse the idempotency key of the write
  // that it cancels.
  const purpose = round === undefined ? ['cancel'] : [];
  try {
    const { name, target, writes } = destination;
    if (name && target?.kind === 'stdio') {
      const caller = { by, isOwnAction: round !== undefined, isResend: resend !== undefined };
      return await work(serverContextOf(step, context, { name, target, writes }, caller));
    }
    return await whileOpen(
      openEgressClient({ ...step, known: context.known }, destination, by),
      (egressClient) =>
        work({
          ...context,
          destination,
          egressClient,
          resend,
          withMcpSession: (target, use) => step.mcpSessions.use(operation.identity, target, use),
          previewBytes: Math.max(context.previewBytes, limits.resultBytes),
          idempotencyKey: sha256(
            JSON.stringify([installationId, operation.tenant, operation.operationId, ...purpose]),
          ).slice(0, 32),
        }),
    );
  } finally {
    if (round === undefined) await spool.remove(operation.key, context.attempt);
  }
}

/** In a persistent environment, this prefix sets an operation's processes apart from those of others. */
export const processPrefixOf = ({ request, operation }: Step): string =>
  request.binding ? `${operation.key}-` : '';

function contextOf(step: Step, { round, arm, sent, timeoutMs }: Attempt): ChannelContext {
  const { operation, request, cancelled, interrupted, ledger, known, spool } = step;
  const common = {
    known: new TrackedSecrets(known),
    cancelled,
    interrupted,
    arm,
    sent: sent ?? (async () => {}),
    timeoutMs: Math.min(request.timeoutMs, timeoutMs ?? request.timeoutMs),
    content: (given) => resolveContent(step, given),
    spoolFile: (path) => spool.prepareFile(operation.key, path),
    recordTools: (target, { tools }) => ledger.toolPins.record({ tenant: operation.tenant, target }, tools),
  } satisfies Partial<ChannelContext>;
  const prefix = processPrefixOf(step);
  if (round === undefined)
    return {
      ...common,
      attempt: `${prefix}aside-${randomBytes(6).toString('hex')}`,
      previewBytes: limits.probePreviewBytes,
      output: undefined,
    };
  return {
    ...common,
    attempt: `${prefix}round-${round}`,
    previewBytes: limits.previewBytes,
    output: {
      uri: (path) => artifactUri(operation.tenant, operation.key, 'output', path),
      reportUri: (path) => artifactUri(operation.tenant, operation.key, 'report', path),
      publish: (stream, offset, bytes) => ledger.liveOutput.append(operation.key, stream, offset, bytes),
    },
  };
}
