import type { JsonObject } from '../shared/json.js';
import type { CapabilityListing } from '../shared/record.js';
import { completeSchema, DEFAULT_RISK, NO_INPUT, unfilledRoutesOf } from './capabilities.js';
import { needsOf } from './needs.js';
import { mergeGrants } from './network-access.js';
import { type RepeatSettings, repeatRulesOf } from './repeats.js';

/** Describes each configured capability to callers, without revealing its routes. */
export function listingsOf(settings: RepeatSettings): CapabilityListing[] {
  return Object.entries(settings.capabilities).map(([name, capability]) => {
    const { description, risk = DEFAULT_RISK, input = NO_INPUT } = capability;
    const routes = unfilledRoutesOf(capability);
    const rules = repeatRulesOf(capability, routes, settings);
    const grants = routes.map((route) => needsOf(route, settings.targets).grant);
    return {
      name,
      description,
      risk: mergeGrants([{ targets: [], scopes: [], risk }, ...grants]).risk,
      input: completeSchema(input as JsonObject),
      key: rules?.key,
      repeatWindowMs: rules?.windowMs,
    };
  });
}
