import type { Duplex } from 'node:stream';
import { type Action, needsOfAction } from '../channels/actions.js';
import type { Destination, NetworkContext } from '../channels/define-action.js';
import type { EgressClient } from '../egress/egress-client.js';
import type { EgressOptions, Network, NetworkOptions } from '../egress/networks.js';
import type { Traffic } from '../egress/traffic.js';
import { WriteGuard } from '../egress/write-guard.js';
import { isPersistent, needsOf } from '../request/needs.js';
import {
  destinationAccessOf,
  type NetworkAccess,
  networkAccessOf,
  noAccess,
} from '../request/network-access.js';
import { followsWidenings } from '../request/network-widening.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { logFailure } from '../shared/background-failure.js';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import type { EgressEvent } from '../shared/network/events.js';
import { cancelledBeforeStart } from '../shared/outcome.js';
import { isCapabilityOrItsUndo } from '../stores/ledger/access/only-capabilities.js';
import { type Step, sandboxOf } from './step.js';
import { openFollowingWidenings } from './widenings.js';

export const NO_NETWORK: Network = { setup: {}, close: async () => {} };

/** Binding a port in a sandbox costs more than a tool call does, so a server's port is kept between calls. */
const SERVER_PORT_LINGER_MS = 300_000;

/** Opens the network for one action or probe, if the request has a network and the action uses it. */
export async function networkFor(
  step: Step,
  action: Action,
  sandbox: Sandbox,
  by: EgressEvent['by'],
): Promise<Network> {
  const access = networkAccessOf(step.request.environment.network, step.egress.settings.targets);
  if (!access || !needsOfAction(action).usesNetwork) return NO_NETWORK;
  const isOwnAction = action === step.request;
  const open = (beforeRequest?: () => Promise<void>): Promise<Network> =>
    openNetwork(step, access, sandbox, by, { isOwnAction, beforeRequest });
  return isOwnAction && followsWidenings(step.request) ? openFollowingWidenings(step, open) : open();
}

/** Reopens the network of a process that is already running. If that fails, the process's result is still collected. */
export async function reopenNetwork(step: Step): Promise<Network> {
  const sandbox = await sandboxOf(step);
  return networkFor(step, step.request, sandbox, 'action').catch((error) => withoutNetwork(step, error));
}

/**
 * Logs a failure to reopen a network, and continues without a network. A store outage is rethrown, so the step is
 * retried.
 */
export function withoutNetwork(step: Step, cause: unknown): Network {
  if (hasCode(cause, 'store_unavailable')) throw cause;
  logFailure(`Reopening the network of operation ${step.operation.key}`)(cause);
  step.progress(`It has lost its network: ${messageOf(cause)}`);
  return NO_NETWORK;
}

/** Who gets a network. By default, that is the operation's own action. */
interface NetworkUser extends Pick<NetworkOptions, 'beforeRequest'> {
  /** The start of the names of the processes that get the network. */
  namePrefix?: string;
  isOwnAction?: boolean;
}

/** A process that was restored from memory keeps its name, which begins with the key of the operation that started it. */
const ownPrefixOf = ({ key, backgroundProcess }: Step['operation']): string =>
  backgroundProcess?.startedBy ? backgroundProcess.name : `${key}-`;

/** Starts a proxy that gives a process in the sandbox this access. The caller must close it. */
export async function openNetwork(
  step: Step,
  access: NetworkAccess,
  sandbox: Sandbox,
  by: EgressEvent['by'],
  { namePrefix = ownPrefixOf(step.operation), isOwnAction = true, beforeRequest }: NetworkUser = {},
): Promise<Network> {
  // The processes of a persistent environment share one network, so the proxy must tell them apart.
  const options = step.request.binding
    ? {
        sandbox: await sandboxOf(step),
        processes: { sandboxId: sandbox.id, namePrefix },
      }
    : { sandbox };
  return openProxy(step, access, by, {
    ...options,
    beforeRequest,
    writes: isOwnAction ? writeGuardOf(step) : undefined,
  });
}

/** Starts a proxy for a sandbox that runs one of Writ's own commands and nothing else. The caller must close it. */
export function openHelperNetwork(
  step: Step,
  access: NetworkAccess,
  sandbox: Sandbox,
  by: EgressEvent['by'],
): Promise<Network> {
  return openProxy(step, access, by, { sandbox, writes: writeGuardOf(step) });
}

/** Starts a proxy for the server of a stdio target, during one call. The caller must close it. */
export function openServerNetwork(
  step: Step,
  access: NetworkAccess,
  sandbox: Sandbox,
  by: EgressEvent['by'],
  { processName, isOwnAction }: { processName: string; isOwnAction: boolean },
): Promise<Network> {
  return openProxy(step, access, by, {
    sandbox,
    processes: { sandboxId: sandbox.id, namePrefix: processName },
    lingerMs: SERVER_PORT_LINGER_MS,
    writes: isOwnAction ? writeGuardOf(step) : undefined,
  });
}

/**
 * A browser gets a proxy even when the request has no network, to reach the environment's loopback and to report
 * blocked requests.
 */
export function openBrowserNetwork(
  step: Step,
  sandbox: Sandbox,
  by: EgressEvent['by'],
  traffic: Traffic,
): Promise<Network> {
  const access =
    networkAccessOf(step.request.environment.network, step.egress.settings.targets) ?? noAccess();
  return openProxy(step, { ...access, registries: {} }, by, { sandbox, traffic, writes: writeGuardOf(step) });
}

const writeGuardOf = ({ ledger, operation, wakeReconciliation }: Step): WriteGuard =>
  new WriteGuard(ledger, operation, wakeReconciliation);

async function openProxy(
  step: Step,
  access: NetworkAccess,
  by: EgressEvent['by'],
  options: Pick<
    NetworkOptions,
    'sandbox' | 'processes' | 'traffic' | 'writes' | 'beforeRequest' | 'lingerMs'
  >,
): Promise<Network> {
  const { egress, cancelled, interrupted, progress } = step;
  const progressOptions = { signal: AbortSignal.any([cancelled, interrupted]), progress };
  return egress
    .open({ ...(await egressOptionsOf(step, access, by)), ...options, cancelled, progressOptions })
    .catch((cause) => {
      if (interrupted.aborted || cause instanceof WritError) throw cause;
      if (cancelled.aborted) throw cancelledBeforeStart();
      throw new WritError(
        'provision_failed',
        `The sandbox's network could not be set up: ${messageOf(cause)}. Run \`writ doctor\`.`,
        { cause },
      );
    });
}

export const probeMayOnlyRead = (): WritError =>
  new WritError('evidence_unavailable', "A probe may only read. List it under the target's `reads`.");

/** Opens the client through which the worker itself sends an HTTP, SQL, MCP or SSH action. */
export async function openEgressClient(
  step: Step,
  destination: Destination,
  by: EgressEvent['by'],
): Promise<EgressClient> {
  // Admission checked this too, but the target's `reads` in writ.yaml may have changed since.
  // An SQL write is exempt: a probe's schema refuses it, and recovery connects as a probe to ask about its commit.
  const isSql = destination.target?.kind === 'postgres' || destination.target?.kind === 'mysql';
  if (by === 'probe' && destination.writes && !isSql) throw probeMayOnlyRead();
  return step.egress.openEgressClient(
    await egressOptionsOf(step, destinationAccessOf(destination, networkContextOf(step)), by),
    destination,
  );
}

export function networkContextOf({ egress, request }: Step): NetworkContext {
  return {
    targets: egress.settings.targets,
    network: request.environment.network,
    isPersistent: isPersistent(request),
  };
}

async function egressOptionsOf(
  step: Step,
  access: NetworkAccess,
  by: EgressEvent['by'],
): Promise<EgressOptions> {
  const { ledger, egress, tickets, request, known } = step;
  const operation = await ledger.operations.get(step.operation.key);
  // Check the ticket again: writ.yaml may have raised a target's risk since the ticket was issued.
  tickets.assertCovers(operation.ticket, needsOf(request, egress.settings.targets).grant);
  const dialInside = (port: number): Promise<Duplex> =>
    sandboxOf(step).then(({ provider, id }) => provider.dial(id, port));
  const isCapability =
    [...access.targets, ...access.tcpTargets].some(({ target }) => target.onlyCapabilities) &&
    (await isCapabilityOrItsUndo(
      ledger.operations,
      operation.tenant,
      (
        await ledger.operations.requestOf(operation.key)
      ).request,
    ));
  return {
    ledger,
    operation,
    access: { ...access, isCapability },
    budget: request.resourceBudget,
    by,
    known,
    dialInside,
  };
}
