import type { core } from 'zod';
import { jsonSchemaOf } from '../request/json-schema.js';
import { modelApiNames } from '../shared/network/model-apis.js';
import { allPresets } from './agents.js';
import { configSchema } from './config.js';
import { locateHome } from './home.js';

type Schema = core.JSONSchema.BaseSchema;

const propertyOf = (schema: Schema, name: string): Schema => schema.properties?.[name] as Schema;

/** Lets the entries with these names leave out required keys, which Writ takes from its built-in entries. */
function allowPartial(section: Schema, names: string[]): void {
  const entry = section.additionalProperties as Schema;
  const partial = (kind: Schema): Schema => ({ ...kind, required: undefined });
  const schema = entry.anyOf ? { anyOf: entry.anyOf.map(partial) } : partial(entry);
  section.patternProperties = { [`^(${names.join('|')})$`]: schema };
}

/** Lets a key be given as one string. */
function allowText(section: Schema, key: string): void {
  Object.assign(section.properties ?? {}, {
    [key]: { anyOf: [{ type: 'string' }, propertyOf(section, key)] },
  });
  section.required = section.required?.filter((name) => name !== key);
}

/** The JSON Schema of writ.yaml, with the short forms that are expanded before Zod's own checks. */
export function configJsonSchema(): object {
  const schema = jsonSchemaOf(configSchema(locateHome()), {}) as Schema;
  const policy = propertyOf(schema, 'policy');
  allowPartial(propertyOf(schema, 'targets'), modelApiNames);
  allowPartial(propertyOf(schema, 'agents'), Object.keys(allPresets({})));
  allowText(policy, 'files');
  allowText(propertyOf(policy, 'approvals'), 'webhook');
  return { title: 'writ.yaml', ...schema };
}
