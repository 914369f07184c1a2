import { randomBytes } from 'node:crypto';
import { type Action, destinationOf, needsOfAction } from '../channels/actions.js';
import type { ChannelContext, Recovered, RemoteContext, SandboxContext } from '../channels/channel.js';
import { channelOf } from '../channels/load-channel.js';
import type { Network } from '../egress/networks.js';
import { adoptBackgroundProcess } from '../environments/background-processes.js';
import { DISPLAY } from '../environments/display.js';
import { hasDisplay } from '../request/needs.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { sha256 } from '../shared/fingerprint.js';
import type { Json } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { Outcome } from '../shared/outcome.js';
import { flagMasked } from '../shared/secrets/flags.js';
import { TrackedSecrets } from '../shared/secrets/known-secrets.js';
import { artifactUri } from '../stores/artifacts/artifacts.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import { resolveContent } from './contents.js';
import { networkFor, openEgressClient, surroundingsOf, whileOpen } from './network.js';
import { type Step, sandboxOf } from './step.js';

/** One try of an action, whether it is the operation's own or an errand. */
export interface Attempt
  extends Pick<RemoteContext, 'arm' | 'resend'>,
    Partial<Pick<SandboxContext, 'sent' | 'timeoutMs' | 'check'>> {
  action: Action;
  by: EgressEvent['by'];
  /** Set for the operation's own action, whose output is shown and saved. */
  round?: number;
  /** Default: the operation's own. */
  sandbox?: Sandbox;
  /** Default: the environment's. */
  network?(): Promise<Network>;
}

export function perform(step: Step, attempt: Attempt): Promise<Outcome> {
  const { action } = attempt;
  return withContext(step, attempt, async (context) => {
    const outcome = await (await channelOf(action)).perform(action.actionPayload, context);
    return flagMasked(outcome, context.known.hasMasked);
  });
}

/** Undefined when the channel has no way to ask. */
export async function recover(step: Step, attempt: Attempt, note: Json): Promise<Recovered | undefined> {
  const { action } = attempt;
  const { recover: ask } = await channelOf(action);
  if (!ask) return undefined;
  return withContext(step, attempt, async (context) => {
    const found = await ask(action.actionPayload, note, context);
    return found === 'never_sent' ? found : flagMasked(found, context.known.hasMasked);
  });
}

/** For what is safe to repeat, such as a probe or a clone. */
export function readOnlyAttempt(step: Step, action: Action, by: Attempt['by']): Attempt {
  return { action, by, arm: async () => step.cancelled.throwIfAborted() };
}

/** Opens what the action's channel works with, a sandbox's network or an outlet, for the length of `work`. */
async function withContext<T>(
  step: Step,
  attempt: Attempt,
  work: (context: ChannelContext | SandboxContext | RemoteContext) => Promise<T>,
): Promise<T> {
  const { operation, request, spool, installationId } = step;
  const { action, by, round, resend } = attempt;
  const context = contextOf(step, attempt);
  if (needsOfAction(action).sandbox) {
    const sandbox = attempt.sandbox ?? (await sandboxOf(step));
    const network = await (attempt.network?.() ?? networkFor(step, action, sandbox, by));
    const { env, files } = network.setup;
    const setup = {
      files,
      env: { ...env, ...(hasDisplay(request) && { DISPLAY }), ...request.environment.env },
    };
    let isHandedOver = false;
    const leaveRunning = async (resident: BackgroundProcess): Promise<void> => {
      isHandedOver = await adoptBackgroundProcess(step, resident, network);
    };
    const mayLeave = request.binding && round !== undefined;
    try {
      return await work({
        ...context,
        step,
        sandbox,
        by,
        setup,
        check: attempt.check,
        leaveRunning: mayLeave ? leaveRunning : undefined,
      });
    } finally {
      if (!isHandedOver) await network.close();
    }
  }
  const destination = destinationOf(action, surroundingsOf(step));
  if (!destination) return work(context);
  // The only errand that writes is `recovery.cancel`, which must not carry the key of what it stops.
  const purpose = round === undefined ? ['cancel'] : [];
  try {
    return await whileOpen(
      openEgressClient({ ...step, known: context.known }, destination, by),
      (egressClient) =>
        work({
          ...context,
          destination,
          egressClient,
          resend,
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

/** In a lasting environment, this sets an operation's processes apart from those of others. */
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
    spoolFile: (path) => spool.makeWayFor(operation.key, path),
  } satisfies Partial<ChannelContext>;
  const prefix = processPrefixOf(step);
  if (round === undefined)
    return {
      ...common,
      attempt: `${prefix}errand-${randomBytes(6).toString('hex')}`,
      previewBytes: limits.probePreviewBytes,
    };
  return {
    ...common,
    attempt: `${prefix}round-${round}`,
    previewBytes: limits.previewBytes,
    output: {
      uri: (path) => artifactUri(operation.tenant, operation.key, 'output', path),
      publish: (stream, offset, bytes) => ledger.liveOutput.append(operation.key, stream, offset, bytes),
    },
  };
}
