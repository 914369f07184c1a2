import { type JSONValue, jsonpath } from 'json-p3';
import type { Action } from './actions/index.js';
import type { Expectations } from './check.js';
import { WritError } from './errors.js';
import { type Flaw, isObject, type Json, mapStrings } from './json.js';

const PLACEHOLDER = /\{\{ ?(operationId|\$[.[][^{}]*?) ?\}\}/g;
const ONLY_PLACEHOLDER = new RegExp(`^${PLACEHOLDER.source}$`);
/** After these, shells and interpreters take an argument as a program. */
const PROGRAM_FLAG = /^(-[a-z]*[cep][a-z]*|--(eval|print|command))$/i;

export interface PlaceholderValues {
  operationId: string;
  /** Absent for preconditions, which are read before there is one. */
  result?: Json;
}

export const hasPlaceholder = (text: string): boolean => text.search(PLACEHOLDER) >= 0;

/** A result is the workload's own text, so it may never become part of its examiner's program. */
export function findUnsafePlaceholder(probe: Action): Flaw | undefined {
  if (probe.actionType !== 'shell') return undefined;
  const { command = '', argv = [] } = probe.actionPayload;
  const message = 'a {{placeholder}} cannot be program text; put it in env and use "$NAME"';
  if (hasPlaceholder(command)) return { path: ['command'], message };
  const index = argv.findIndex(
    (argument, at) => hasPlaceholder(argument) && (at === 0 || PROGRAM_FLAG.test(argv[at - 1] ?? '')),
  );
  return index >= 0 ? { path: ['argv', index], message } : undefined;
}

/** Fills placeholders as text. Inserted values are not searched again. */
export function fillText<T>(
  template: T,
  values: PlaceholderValues,
  encode: (text: string) => string = String,
): T {
  return mapStrings(template, (text) =>
    text.replace(PLACEHOLDER, (_, name: string) => {
      const value = lookUp(name, values);
      return encode(typeof value === 'string' ? value : JSON.stringify(value));
    }),
  );
}

/** An inserted value is only ever compared with: it becomes neither a condition nor a pattern. */
export function fillExpectations(expectations: Expectations, values: PlaceholderValues): Expectations {
  const fill = (expectation: Expectations[string]): unknown => {
    if (isObject(expectation)) {
      const { matches, ...others } = expectation;
      return {
        ...fillValues(others, values),
        ...(matches !== undefined && { matches: fillText(matches, values, escapeRegExp) }),
      };
    }
    const value = fillValues(expectation, values);
    return isObject(value) ? { equals: value } : value;
  };
  return Object.fromEntries(
    Object.entries(expectations).map(([path, given]) => [path, fill(given)]),
  ) as Expectations;
}

const escapeRegExp = (text: string): string => text.replace(/[^\w\s]/g, '\\$&');

/** Like `fillText`, but a string that is only a placeholder takes the type of its value. */
function fillValues<T>(template: T, values: PlaceholderValues): T {
  return mapStrings(template, (text) => {
    const name = ONLY_PLACEHOLDER.exec(text)?.[1];
    return name ? lookUp(name, values) : fillText(text, values);
  });
}

function lookUp(name: string, { operationId, result = {} }: PlaceholderValues): Json {
  if (name === 'operationId') return operationId;
  const found = jsonpath.query(name, result as JSONValue).values();
  if (found.length === 1) return found[0] as Json;
  throw new WritError(
    'evidence_unavailable',
    `{{${name}}} matches ${found.length} values of the action's result. Make it match one.`,
  );
}
