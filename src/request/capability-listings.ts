import type { JsonObject } from '../shared/json.js';
import type { CapabilityListing } from '../shared/record.js';
import { completeSchema, DEFAULT_RISK, NO_INPUT, unfilledRoutesOf } from './capabilities.js';
import { type RepeatSettings, repeatRulesOf } from './repeats.js';

/** Describes each configured capability to callers, without revealing its routes. */
export function listingsOf(settings: RepeatSettings): CapabilityListing[] {
  return Object.entries(settings.capabilities).map(([name, capability]) => {
    const { description, risk = DEFAULT_RISK, input = NO_INPUT } = capability;
    const rules = repeatRulesOf(capability, unfilledRoutesOf(capability), settings);
    return {
      name,
      description,
      risk,
      input: completeSchema(input as JsonObject),
      key: rules?.key,
      repeatWindowMs: rules?.windowMs,
    };
  });
}
