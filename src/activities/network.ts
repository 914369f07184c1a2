import { type Action, needsOfAction } from '../shared/actions/index.js';
import { messageOf, WritError } from '../shared/errors.js';
import { needsOf } from '../shared/needs.js';
import type { EgressEvent } from '../shared/network/events.js';
import { type Reach, reachOf } from '../shared/network/reach.js';
import { cancelledBeforeStart } from '../shared/outcome.js';
import type { Network } from './egress/networks.js';
import type { Sandbox } from './sandboxes/provider.js';
import type { Step } from './step.js';

const NO_NETWORK: Network = { setup: {}, close: async () => {} };

/** Opens the environment's network for one action or probe, if it has one and they use it. */
export async function networkFor(
  step: Step,
  action: Action,
  sandbox: Sandbox,
  by: EgressEvent['by'],
): Promise<Network> {
  const reach = reachOf(step.request.environment.network, step.egress.settings.targets);
  return reach && needsOfAction(action).usesNetwork ? openNetwork(step, reach, sandbox, by) : NO_NETWORK;
}

/** For a process that is running already: its result is still wanted if its network cannot be had. */
export function networkAgainFor(step: Step): Promise<Network> {
  return networkFor(step, step.request, step.sandbox, 'action').catch((error) => {
    step.progress(`It has lost its network: ${messageOf(error)}`);
    return NO_NETWORK;
  });
}

export async function openNetwork(
  step: Step,
  reach: Reach,
  sandbox: Sandbox,
  by: EgressEvent['by'],
): Promise<Network> {
  const { ledger, egress, tickets, request, known, cancelled, interrupted, progress } = step;
  const operation = await ledger.operations.get(step.operation.key);
  // writ.yaml may have raised a target's risk since the ticket was issued.
  tickets.assertCovers(operation.ticket, needsOf(request, egress.settings.targets).grant);
  const attention = { signal: AbortSignal.any([cancelled, interrupted]), progress };
  const budget = request.resourceBudget;
  return egress
    .open({ ledger, operation, sandbox, reach, budget, by, known, cancelled, attention })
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

export async function withNetwork<T>(
  opening: Promise<Network>,
  work: (network: Network) => Promise<T>,
): Promise<T> {
  const network = await opening;
  try {
    return await work(network);
  } finally {
    await network.close();
  }
}
