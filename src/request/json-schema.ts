import { z } from 'zod';
import { fileContent } from '../shared/fields.js';
import type { JsonObject } from '../shared/json.js';
import { startsWithCatchAll } from '../shared/validate.js';
import { checkSchema, lookupSchema, templatedAction } from './check.js';
import { budgetSchema, environmentSchema } from './environment.js';
import { recoverySchema } from './recovery.js';

/** Schemas that are written once under `$defs`, and referenced wherever they are used. */
const sharedSchemas = {
  Action: templatedAction,
  Budget: budgetSchema,
  Check: checkSchema,
  Environment: environmentSchema,
  FileContent: fileContent,
  Lookup: lookupSchema,
  Recovery: recoverySchema,
};

/** The JSON Schema (2020-12) of a Zod schema's input. Rules that span several fields are not included. */
export function jsonSchemaOf(schema: z.ZodType, named?: Record<string, z.ZodType>): JsonObject {
  const names = z.registry<{ id: string }>();
  for (const [id, part] of Object.entries({ ...sharedSchemas, ...named })) names.add(part, { id });
  return z.toJSONSchema(schema, {
    io: 'input',
    unrepresentable: 'any',
    // Tool schemas pass no `named`, because models do better with inline schemas and their descriptions.
    metadata: named && names,
    override({ zodSchema, jsonSchema }) {
      // Omit defaults, which may be specific to this machine (its host name) or in another unit than the
      // input.
      if (named) delete jsonSchema.default;
      if (startsWithCatchAll(zodSchema)) jsonSchema.anyOf = jsonSchema.anyOf?.slice(1);
    },
  }) as JsonObject;
}
