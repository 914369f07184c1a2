import ms from 'ms';
import type { Observation } from '../../../shared/observation.js';
import type { CapabilityListing } from '../../../shared/record.js';
import { splitRepeatOf, withAdvice, withRepeatOf } from './repeat-of.js';
import { toToolResult, type WritTool } from './tool.js';

/** The part of a tool's description that tells the model what a repeated call does. */
function describeRepeats({ key, repeatWindowMs }: CapabilityListing): string {
  if (key)
    return `It has at most one effect for each ${key}: repeating a call returns the first result, with duplicate: true, and other arguments for that key are refused.`;
  if (repeatWindowMs === undefined) return 'It changes nothing outside its sandbox, and each call runs anew.';
  const window = repeatWindowMs > 0 ? `, or within ${ms(repeatWindowMs, { long: true })} of its effect,` : '';
  return `If you make the same call while the first is unfinished or unknown${window} it does not run again: you get the first result, with duplicate: true. After that, it counts as a new call.`;
}

/** The Observation without its empty lists and its run's id. */
function briefJsonOf({ runId, ...observation }: Observation): string {
  const filled = Object.entries(observation).filter(([, value]) => !Array.isArray(value) || value.length > 0);
  return JSON.stringify(Object.fromEntries(filled));
}

/** Turns one of the operator's capabilities into an MCP tool. */
export function capabilityTool(capability: CapabilityListing): WritTool {
  const {
    name,
    description = `The operator's capability ${name}.`,
    risk,
    input,
    repeatWindowMs,
  } = capability;
  const inputSchema = repeatWindowMs === undefined ? input : withRepeatOf(input);
  return {
    listing: {
      name: `capability_${name.replaceAll('.', '-')}`,
      title: name,
      description: `${description} Its risk is ${risk}. ${describeRepeats(capability)}`,
      inputSchema: { ...inputSchema, type: 'object' },
    },
    async call(given, session, { signal }) {
      const { input: own, repeatOf } = inputSchema === input ? { input: given } : splitRepeatOf(given);
      const call = { actionType: 'capability', actionPayload: { name, input: own }, repeatOf };
      const observation = await session.callCapability(call, { signal });
      const advised = withAdvice(observation, capability);
      return toToolResult(advised, briefJsonOf(advised));
    },
  };
}
