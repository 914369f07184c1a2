import { WritError } from '../shared/errors.js';
import { type Host, type Requirements, shortfallOf } from '../shared/placement.js';
import type { Place } from '../stores/ledger/operations/queue.js';

/** The host and sandbox provider that the operation would get here. Undefined if this host cannot run it. */
export function placeOn(
  { id, offers }: Host,
  { sandbox, provider, host, asked }: Requirements,
): Place | undefined {
  if (host !== undefined && host !== id) return undefined;
  if (asked?.host === id) return asked;
  if (!sandbox && (!provider || host === id)) return { host: id, provider };
  const offer = offers.find((one) =>
    sandbox ? !shortfallOf(one, sandbox) : one.provider === provider && one.isolation,
  );
  return offer && { host: id, provider: offer.provider };
}

export const allLowOnDisk = (): WritError =>
  new WritError(
    'host_disk_low',
    'Every host that could run this is below sandbox.reserveDiskMb. Free some space and send the request again.',
  );

/** The error for requirements that no host meets. It gives the reason for each host and provider. */
export function noSuitableHost(hosts: Host[], { sandbox, provider }: Requirements): WritError {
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
