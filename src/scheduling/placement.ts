import { environmentFor } from '../environments/admission.js';
import type { ControlDependencies, Dependencies } from '../operation/dependencies.js';
import { isDone, NOTHING_LEFT, type Remaining, remainingOf } from '../operation/remaining.js';
import { loadRequest } from '../operation/step.js';
import { releaseInLedger } from '../operation/steps/release.js';
import { isUrgent } from '../request/persistent-environment.js';
import type { ExecutionRequest } from '../request/request.js';
import { hasCode, WritError } from '../shared/errors.js';
import { cancelledBeforeStart, neverStarted } from '../shared/outcome.js';
import { type Host, providerOn, type Requirements, shortfallOf } from '../shared/placement.js';
import { LIVE } from '../stores/ledger/environments/persistent-environment.js';

/** What a host must have for the request. It refuses one that no known host could ever serve. */
export async function requirementsOf(
  deps: ControlDependencies,
  request: ExecutionRequest,
  needsSandbox: boolean,
): Promise<Requirements> {
  const { ledger, host, isHost } = deps;
  const { isolation, imageRef } = request.environment;
  const lasting = await environmentFor(deps, request);
  const parentKey = request.binding?.parentKey;
  const holder = parentKey ? await ledger.environments.get(parentKey) : lasting;
  const wants: Requirements = {
    host: holder && LIVE.includes(holder.state) ? holder.host : undefined,
    provider: lasting?.provider,
    sandbox: needsSandbox && !lasting ? { isolation, imageRef } : undefined,
  };
  const own = isHost ? host.settings.id : undefined;
  // Pausing, destroying and signalling are how space is freed.
  const needsRoom = !isUrgent(request);
  let refusal: WritError | undefined;
  try {
    if (own && (wants.host ?? own) === own) {
      if (needsRoom) host.assertRoom();
      const provider = wants.sandbox ? await host.choose(wants.sandbox) : (wants.provider ?? '');
      return { ...wants, asked: { host: own, provider } };
    }
  } catch (error) {
    if (!hasCode(error, 'host_disk_low', 'isolation_unavailable')) throw error;
    refusal = error;
  }
  const others = (await ledger.hosts.all()).filter(
    ({ id, state }) => id !== own && ['up', 'away'].includes(state),
  );
  const able = others.filter((other) => providerOn(other, wants) !== undefined);
  if (!needsRoom && able.length > 0) return wants;
  // With no host at all, the first may be just starting.
  if (able.some(({ isLowOnDisk }) => !isLowOnDisk) || (others.length === 0 && !refusal)) return wants;
  throw refusal ?? (able.length > 0 ? allLowOnDisk() : noneAble(others, wants));
}

const allLowOnDisk = (): WritError =>
  new WritError(
    'host_disk_low',
    'Every host that could run this is below sandbox.reserveDiskMb. Free some space and send the request again.',
  );

function noneAble(hosts: Host[], { sandbox, provider }: Requirements): WritError {
  const reasons = hosts.flatMap(({ name, offers }) =>
    sandbox
      ? offers.map(
          (offer) =>
            `${name}, ${offer.provider}: ${shortfallOf(offer, sandbox) ?? 'does not have its environment'}`,
        )
      : [`${name}: does not have its environment on ${provider}`],
  );
  return new WritError(
    'isolation_unavailable',
    `No host can give this environment. Ask for less, or see \`writ host ls\`.\n  ${reasons.slice(0, 20).join('\n  ')}`,
  );
}

export interface Placement {
  /** Empty while it is in the queue. */
  host: string;
  /** Given when no host is needed, since nothing is left for one to do. */
  remaining?: Remaining;
}

/** Where the operation is now. One that is cancelled in the queue, or whose ticket lapses there, ends there. */
export async function locate(deps: Dependencies, key: string): Promise<Placement> {
  const { operations, transitions } = deps.ledger;
  const operation = await operations.get(key);
  const { host, finishedAt, outcome, cancelRequestedAt, ticket, round } = operation;
  if (host) return { host };
  if (finishedAt) {
    await releaseInLedger(deps, operation);
    return { host, remaining: NOTHING_LEFT };
  }
  if (outcome)
    return {
      host,
      remaining: isDone(remainingOf(operation, await loadRequest(deps, key))) ? NOTHING_LEFT : undefined,
    };
  try {
    if (cancelRequestedAt) throw cancelledBeforeStart();
    await deps.tickets.assertLive(ticket);
    return { host };
  } catch (error) {
    if (!hasCode(error, 'cancelled', 'ticket_expired', 'ticket_revoked')) throw error;
    await transitions.recordOutcome(key, round, neverStarted(error));
    return locate(deps, key);
  }
}
