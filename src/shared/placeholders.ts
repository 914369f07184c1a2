import { type JSONValue, jsonpath } from 'json-p3';
import type { Action } from './actions/index.js';
import { WritError } from './errors.js';
import { type Flaw, type Json, mapStrings } from './json.js';

const PLACEHOLDER = /\{\{ ?(operationId|\$[.[][^{}]*?) ?\}\}/g;
const ONLY_PLACEHOLDER = new RegExp(`^${PLACEHOLDER.source}$`);
/** After these, shells and interpreters take an argument as a program. */
const PROGRAM_FLAG = /^(-[a-z]*[cep]|--(eval|print|command))$/i;

export interface PlaceholderValues {
  operationId: string;
  /** Absent for preconditions, which are read before there is one. */
  result?: Json;
}

const hasPlaceholder = (text: string): boolean => text.search(PLACEHOLDER) >= 0;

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
export function fillText<T>(template: T, values: PlaceholderValues): T {
  return mapStrings(template, (text) =>
    text.replace(PLACEHOLDER, (_, name: string) => {
      const value = lookUp(name, values);
      return typeof value === 'string' ? value : JSON.stringify(value);
    }),
  );
}

/** Like `fillText`, but a string that is only a placeholder takes the type of its value. */
export function fillValues<T>(template: T, values: PlaceholderValues): T {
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
