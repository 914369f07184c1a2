import { fingerprintOf } from '../shared/fingerprint.js';
import type { JsonObject } from '../shared/json.js';
import type { Targets } from '../shared/network/targets.js';
import type { Grant } from '../shared/ticket.js';
import type { Binding } from './persistent-environment.js';

/**
 * A hash of what will actually run, and where. The request's fingerprint alone would not notice if a
 * capability, template, environment or target changed between an approval and its use.
 */
export function planOf(routes: JsonObject[], { targets: names }: Grant, targets: Targets): string {
  const stable = routes.map(({ binding, authorizationTicket, operationIdGenerated, ...route }) => {
    const { environmentKey, sandboxId, parentKey, processKey } = (binding ?? {}) as Partial<Binding>;
    // Leave out the key of an environment that has no sandbox yet. A new environment gets a fresh key each
    // time the request is bound, so the hashes at approval and at admission would differ.
    return { ...route, bound: { environmentKey: sandboxId && environmentKey, parentKey, processKey } };
  });
  return fingerprintOf({ routes: stable, targets: names.map((name) => targets[name] ?? null) });
}
