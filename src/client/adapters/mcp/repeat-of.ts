import { isObject, type Json, type JsonObject } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';

const REPEAT_OF = {
  type: 'string',
  description:
    'Set this to the operationId of an earlier call only when you want the same effect a second time. Leave it out when you retry.',
};

/** Adds the argument `repeatOf`. A schema that has its own argument of that name is returned as it is. */
export function withRepeatOf(schema: JsonObject): JsonObject {
  const properties = isObject(schema.properties) ? schema.properties : {};
  return 'repeatOf' in properties
    ? schema
    : { ...schema, properties: { ...properties, repeatOf: REPEAT_OF } };
}

/** Separates `repeatOf` from a tool's own arguments. Some models fill every optional argument with null or "". */
export const splitRepeatOf = ({
  repeatOf,
  ...input
}: JsonObject): { input: JsonObject; repeatOf?: Json } => ({
  input,
  repeatOf: repeatOf || undefined,
});

function howToRepeat({ operationId, status, effect }: Observation, key: string | undefined): string {
  if (effect === 'none') return 'That had no effect, so the same call again is a new one.';
  if (key) return `There is one effect for each ${key}, and repeatOf does not override that.`;
  const when = status === 'unknown' ? 'wait until it is no longer unknown, then ' : '';
  return `To have the effect a second time on purpose, ${when}call again with repeatOf: "${operationId}".`;
}

/** Tells the model, in the first warning, that its call was a duplicate, and how to repeat on purpose. */
export function withAdvice(observation: Observation, { key }: { key?: string }): Observation {
  const { duplicate, operationId, warnings = [] } = observation;
  if (!duplicate) return observation;
  const advice = `This call started nothing: it repeats operation ${operationId}, whose result this is. ${howToRepeat(observation, key)}`;
  return { ...observation, warnings: [advice, ...warnings] };
}
