import { z } from 'zod';
import { fileContent } from '../shared/fields.js';
import type { JsonObject } from '../shared/json.js';
import { startsWithCatchAll } from '../shared/validate.js';
import { checkSchema, lookupSchema, templatedAction } from './check.js';
import { budgetSchema, environmentSchema } from './environment.js';
import { recoverySchema } from './recovery.js';

/** Written once, under `$defs`, wherever they are used. */
const parts = {
  Action: templatedAction,
  Budget: budgetSchema,
  Check: checkSchema,
  Environment: environmentSchema,
  FileContent: fileContent,
  Lookup: lookupSchema,
  Recovery: recoverySchema,
};

/** JSON Schema 2020-12 of what may be typed. It gives the shapes; rules across fields are left to Writ. */
export function jsonSchemaOf(schema: z.ZodType, named?: Record<string, z.ZodType>): JsonObject {
  const names = z.registry<{ id: string }>();
  for (const [id, part] of Object.entries({ ...parts, ...named })) names.add(part, { id });
  return z.toJSONSchema(schema, {
    io: 'input',
    unrepresentable: 'any',
    // A tool's schema is read by models, which do better without references, and with descriptions.
    metadata: named && names,
    override({ zodSchema, jsonSchema }) {
      // A default may come from this machine, such as its name, or be in another unit than is typed.
      if (named) delete jsonSchema.default;
      if (startsWithCatchAll(zodSchema)) jsonSchema.anyOf = jsonSchema.anyOf?.slice(1);
    },
  }) as JsonObject;
}
