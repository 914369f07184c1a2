import { jsonpath } from 'json-p3';
import { messageOf } from '../shared/errors.js';
import { type Flaw, findString, isObject, ownValue } from '../shared/json.js';
import { placeholdersIn } from '../shared/placeholder-syntax.js';

/**
 * A schema that uses any of these keywords is not checked, because its required fields depend on the input.
 */
const COMBINING_KEYWORDS = ['$ref', 'allOf', 'anyOf', 'oneOf', 'if'];

/** Finds an `{{input.path}}` that some valid input could not fill. `schema` is the input's JSON Schema. */
export function findUnfillableInput(templates: unknown, schema: object): Flaw | undefined {
  let message: string | undefined;
  const path = findString(templates, (text) =>
    placeholdersIn(text).some((name) => {
      const why = name.startsWith('input') && whyUnfillable(name, schema);
      if (why) message = `{{${name}}} ${why}`;
      return why;
    }),
  );
  return path && message ? { path, message } : undefined;
}

function whyUnfillable(name: string, schema: object): string | undefined {
  let query: jsonpath.JSONPathQuery;
  try {
    query = jsonpath.compile(name.replace(/^input/, '$$'));
  } catch (error) {
    return `is not a path: ${messageOf(error)}`;
  }
  let level: unknown = schema;
  for (const {
    selectors: [selector],
  } of query.segments) {
    if (!(selector instanceof jsonpath.selectors.NameSelector) || !isObject(level)) return undefined;
    const { properties, required } = level;
    if (Object.keys(level).some((keyword) => COMBINING_KEYWORDS.includes(keyword))) return undefined;
    const fields = isObject(properties) ? properties : {};
    const field = ownValue(fields, selector.name);
    const isAlwaysPresent =
      (Array.isArray(required) && required.includes(selector.name)) ||
      (isObject(field) && 'default' in field);
    if (!isAlwaysPresent)
      return field
        ? `names the optional field ${selector.name}; list it under \`required\`, or give it a default`
        : `names no field of the input (there are: ${Object.keys(fields).join(', ') || 'none'})`;
    level = field;
  }
  return undefined;
}
