import type { BrowserServices } from '../../channels/services.js';
import { openProfile } from '../../environments/profile.js';
import { networkAccessOf } from '../../request/network-access.js';
import type { EgressEvent } from '../../shared/network/events.js';
import { requireSecretValue } from '../../stores/secrets.js';
import { openBrowserNetwork } from '../network.js';
import { type Step, sandboxSpecOf } from '../step.js';

/** What the browser channel needs from the operation: a sidecar sandbox, a profile, a network and logins. */
export function browserServices(step: Step, by: EgressEvent['by']): BrowserServices {
  const { operation, request, ledger, egress, secrets, known, browser, progress } = step;
  return {
    program: browser.program,
    user: operation.identity.onBehalfOf,
    async createSidecar({ provider, id }, signal) {
      const spec = sandboxSpecOf(request);
      const imageRef = spec.imageRef ?? (provider.features.includes('images') ? browser.image : undefined);
      await provider.create(id, { ...spec, imageRef }, { signal, progress });
    },
    openProfile: (writer) => openProfile(step, writer),
    openNetwork: (sidecar, traffic) => openBrowserNetwork(step, sidecar, by, traffic),
    mayLogIn(origin, secretName) {
      const allowed = networkAccessOf(request.environment.network, egress.settings.targets)?.targets ?? [];
      return allowed.some(({ target }) => target.origin === origin && target.logins.includes(secretName));
    },
    async revealSecret(name) {
      const value = requireSecretValue(await secrets.visibleTo(operation.identity), name);
      known.add(value);
      return value;
    },
    maskAsProxyDoes: (text) => known.maskText(text),
    async hasSentWrite() {
      const { startedAt } = await ledger.operations.get(operation.key);
      const events = await ledger.egressEvents.ofOperation(operation.key);
      return events.some(
        (event) => event.writes && event.by === 'action' && (!startedAt || event.at >= startedAt),
      );
    },
  };
}
