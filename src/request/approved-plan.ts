import { fingerprintOf } from '../shared/fingerprint.js';
import type { JsonObject } from '../shared/json.js';
import type { Targets } from '../shared/network/targets.js';
import type { Grant } from '../shared/ticket.js';
import type { Binding } from './persistent-environment.js';

/**
 * A hash of what will really run, and where. The fingerprint alone would let a capability, a template, an
 * environment or a target come to mean something else between an approval and its use.
 */
export function planOf(routes: JsonObject[], { targets: names }: Grant, targets: Targets): string {
  const steady = routes.map(({ binding, authorizationTicket, operationIdGenerated, ...route }) => {
    const { environmentKey, sandboxId, parentKey, processKey } = (binding ?? {}) as Partial<Binding>;
    // The key of an environment that is yet to be made is new each time.
    return { ...route, bound: { environmentKey: sandboxId && environmentKey, parentKey, processKey } };
  });
  return fingerprintOf({ routes: steady, targets: names.map((name) => targets[name] ?? null) });
}
