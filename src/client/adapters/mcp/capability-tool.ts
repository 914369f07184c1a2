import ms from 'ms';
import { isObject } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import type { CapabilityListing } from '../../../shared/record.js';
import { toToolResult, type WritTool } from './tool.js';

const REPEAT_OF = {
  type: 'string',
  description:
    'Set this to the operationId of an earlier call only when you want the same effect a second time. Leave it out when you retry.',
};

/** The part of a tool's description that tells the model what a repeated call does. */
function describeRepeats({ key, repeatWindowMs }: CapabilityListing): string {
  if (key)
    return `It has at most one effect for each ${key}: repeating a call returns the first result, with duplicate: true, and other arguments for that key are refused.`;
  if (repeatWindowMs === undefined) return 'It changes nothing outside its sandbox, and each call runs anew.';
  const window = repeatWindowMs > 0 ? `, or within ${ms(repeatWindowMs, { long: true })} of its effect,` : '';
  return `If you make the same call while the first is unfinished or unknown${window} it does not run again: you get the first result, with duplicate: true. After that, it counts as a new call.`;
}

function howToRepeat({ operationId, status, effect }: Observation, { key }: CapabilityListing): string {
  if (effect === 'none') return 'That had no effect, so the same call again is a new one.';
  if (key) return `There is one effect for each ${key}, and repeatOf does not override that.`;
  const when = status === 'unknown' ? 'wait until it is no longer unknown, then ' : '';
  return `To have the effect a second time on purpose, ${when}call again with repeatOf: "${operationId}".`;
}

function withAdvice(observation: Observation, capability: CapabilityListing): Observation {
  const { duplicate, operationId, warnings = [] } = observation;
  if (!duplicate) return observation;
  const advice = `This call started nothing: it repeats operation ${operationId}, whose result this is. ${howToRepeat(observation, capability)}`;
  return { ...observation, warnings: [advice, ...warnings] };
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
  const properties = isObject(input.properties) ? input.properties : {};
  // If the capability has its own input field named repeatOf, pass it through.
  const takesRepeatOf = repeatWindowMs !== undefined && !('repeatOf' in properties);
  return {
    listing: {
      name: `capability_${name.replaceAll('.', '-')}`,
      title: name,
      description: `${description} Its risk is ${risk}. ${describeRepeats(capability)}`,
      inputSchema: {
        ...input,
        ...(takesRepeatOf && { properties: { ...properties, repeatOf: REPEAT_OF } }),
        type: 'object',
      },
    },
    async call(given, session, { signal }) {
      const { repeatOf, ...own } = given;
      // Some models fill every optional argument with null or an empty string.
      const call = takesRepeatOf
        ? { actionPayload: { name, input: own }, repeatOf: repeatOf || undefined }
        : { actionPayload: { name, input: given } };
      const observation = await session.callCapability({ actionType: 'capability', ...call }, { signal });
      const advised = withAdvice(observation, capability);
      return toToolResult(advised, briefJsonOf(advised));
    },
  };
}
