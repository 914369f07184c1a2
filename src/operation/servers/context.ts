import { randomBytes, randomUUID } from 'node:crypto';
import type { ChannelContext } from '../../channels/channel.js';
import type { ServerContext } from '../../channels/mcp/server-context.js';
import { failIfDamaged } from '../../environments/damage.js';
import { sandboxOfEnvironment } from '../../environments/saving.js';
import { withServerEnvironment } from '../../environments/server-environment.js';
import { needsOf } from '../../request/needs.js';
import { serverAccessOf } from '../../request/network-access.js';
import { hasCode } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { EgressEvent } from '../../shared/network/events.js';
import { cancelledBeforeStart, type Outcome } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import type { PersistentEnvironment } from '../../stores/ledger/environments/persistent-environment.js';
import { secretsOfEnvironment } from '../known-secrets.js';
import { NO_NETWORK, openServerNetwork, probeMayOnlyRead, withoutNetwork } from '../network.js';
import type { Step } from '../step.js';
import { serverEnvironmentOf } from './identity.js';

/** Tells this worker's calls from those that an earlier worker left running. */
const workerId = randomUUID();

interface Caller {
  by: EgressEvent['by'];
  isOwnAction: boolean;
  isResend: boolean;
}

/** Builds the context for a call to a stdio target. */
export function serverContextOf(
  step: Step,
  context: ChannelContext,
  destination: ServerContext['destination'],
  { by, isOwnAction, isResend }: Caller,
): ServerContext {
  const { operation, request, egress, host } = step;
  const { target } = destination;
  const { targets } = egress.settings;
  const openNetwork: ServerContext['openNetwork'] = async (sandbox, processName, writes) => {
    const access = serverAccessOf({ target, writes }, targets);
    const user = { processName, isOwnAction };
    return access
      ? openServerNetwork({ ...step, known: context.known }, access, sandbox, by, user)
      : NO_NETWORK;
  };
  return {
    ...context,
    destination,
    callId: `${operation.key}-${randomBytes(4).toString('hex')}`,
    isResend,
    settingsHash: sha256(JSON.stringify([target.mcp, serverAccessOf({ target, writes: true }, targets)])),
    startTimeoutMs: request.timeoutMs,
    progress: step.progress,
    async useSandbox(work) {
      // Admission checked both, but the target's `reads`, `risk` or `allow` in writ.yaml may have changed since.
      if (by === 'probe' && destination.writes) throw probeMayOnlyRead();
      step.tickets.assertCovers(operation.ticket, needsOf(request, targets).grant);
      return useSandbox(step, destination, work);
    },
    sandboxAt: async ({ provider, sandboxId }) => ({
      provider: await host.provider(provider),
      id: sandboxId,
    }),
    openNetwork,
    reopenNetwork: (sandbox, processName) =>
      openNetwork(sandbox, processName, true).catch((error) => withoutNetwork(step, error)),
  };
}

async function useSandbox(
  step: Step,
  destination: ServerContext['destination'],
  work: Parameters<ServerContext['useSandbox']>[0],
): Promise<Outcome> {
  const { operation, ledger, egress, cancelled, interrupted, progress } = step;
  const wanted = serverEnvironmentOf(destination, operation.identity, egress.settings);
  const signal = AbortSignal.any([cancelled, interrupted]);
  let hasBegun = false;
  const call = async (environment: PersistentEnvironment): Promise<Outcome> => {
    const { key: environmentKey, provider, sandboxId } = environment;
    // The worker's locks do not know of a call that an earlier worker sent, and that is being recovered.
    await poll(async () => {
      const sent = await ledger.operations.sentToServer(sandboxId);
      return sent.every((one) => one.workerId === workerId || one.key === operation.key);
    }, signal);
    hasBegun = true;
    const sandbox = await sandboxOfEnvironment(step, environment);
    const outcome = await work(sandbox, { provider, sandboxId, workerId }).catch(async (error) => {
      if (!hasCode(error, 'sandbox_lost')) throw error;
      // Stop the environment, so that the next call opens it again from its last snapshot.
      await ledger.environments.beginStop(environment, { to: 'destroyed', reason: 'lost' });
      await step.wakeTimer(environment);
      throw error;
    });
    if (!destination.writes) return outcome;
    return failIfDamaged(
      { ...step, operation: { ...operation, environmentKey, sandboxId } },
      sandbox,
      outcome,
    );
  };
  const secretsOf = (environment: PersistentEnvironment): ReturnType<typeof secretsOfEnvironment> =>
    secretsOfEnvironment(step, environment);
  return withServerEnvironment({ ...step, secretsOf }, wanted, { signal, progress }, call).catch((error) => {
    throw cancelled.aborted && !hasBegun ? cancelledBeforeStart() : error;
  });
}
