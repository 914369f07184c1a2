import { type JSONValue, jsonpath } from 'json-p3';
import { type Action, insertInto, needsOfAction } from '../channels/actions.js';
import type { Inserter } from '../channels/define-action.js';
import { WritError } from '../shared/errors.js';
import type { Expectations } from '../shared/expectation-schema.js';
import {
  type Flaw,
  findString,
  isObject,
  type Json,
  type JsonObject,
  mapStrings,
  ownValue,
} from '../shared/json.js';
import {
  ANY_PLACEHOLDER,
  hasPlaceholder,
  placeholdersIn,
  stepReferenceOf,
} from '../shared/placeholder-syntax.js';

const ONLY_PLACEHOLDER = new RegExp(`^${ANY_PLACEHOLDER.source}$`);
/**
 * Matches a misspelt placeholder, which would be sent literally and make a lookup find nothing. Sandboxed
 * actions are exempt, because commands use braces for other purposes.
 */
const MISSPELT_PLACEHOLDER = /\{\{\s*[A-Za-z$][\w.$]*\s*\}\}/;

export interface PlaceholderValues {
  operationId: string;
  /** The action's result. Absent for checks that run before there is a result. */
  result?: Json;
  /** The input of a capability call. */
  input?: Json;
  /** In a step of a capability: the values from the results of steps, by placeholder. See `resolvePlaceholders`. */
  known?: JsonObject;
  /** Leaves the placeholders for results as they are, to show a step before any has run. */
  isPlan?: boolean;
}

/** Throws if an `{{input.path}}` in the template does not match exactly one value of the input. */
export function assertFillable(template: unknown, values: PlaceholderValues): void {
  for (const name of placeholdersIn(template)) if (name.startsWith('input')) lookUp(name, values);
}

/**
 * Finds a misspelt placeholder, or a placeholder in a field that the action type does not fill. Inserted
 * values are untrusted, so they must never choose a host or become program text.
 */
export function findUnsafePlaceholder(action: Action): Flaw | undefined {
  const misplaced = findMisplacedPlaceholder(action, hasPlaceholder);
  if (misplaced) return misplaced;
  const misspelt =
    !needsOfAction(action).sandbox &&
    findString(withoutFillable(action), (text) => MISSPELT_PLACEHOLDER.test(text));
  const message =
    'contains an unknown placeholder; write {{operationId}}, {{$.path}} or {{input.path}}, in a field that takes one';
  return misspelt ? { path: misspelt, message } : undefined;
}

/** The payload without the placeholders in the fields that may have them. Any that remains is misplaced. */
function withoutFillable(action: Action): Action['actionPayload'] {
  const erase = <T>(template: T): T => mapStrings(template, (text) => text.replace(ANY_PLACEHOLDER, ''));
  return insertInto(action, { text: erase, values: erase, urlPart: erase }).actionPayload;
}

export function findMisplacedPlaceholder(
  action: Action,
  holdsOne: (text: string) => boolean,
): Flaw | undefined {
  const path = findString(withoutFillable(action), holdsOne);
  const message =
    'a {{placeholder}} cannot be program text, a host, a target or tool name, or a raw body; put it in `env` (and use "$NAME"), `params`, `json`, `form`, a URL\'s path or `argv`. In `argv` it cannot come first or follow a flag that may take code: any flag with c, e or p in it, such as -c';
  return path && { path, message };
}

/**
 * The value of each `{{steps.NAME.path}}` in the templates, given the results of the steps by name. In the undo of
 * the step `undone`, `{{$.path}}` reads that step's result too.
 */
export function resolvePlaceholders(templates: unknown, results: JsonObject, undone?: string): JsonObject {
  const known: JsonObject = {};
  for (const placeholder of placeholdersIn(templates, ANY_PLACEHOLDER)) {
    const own = undone && placeholder.startsWith('$') ? { name: undone, path: placeholder } : undefined;
    const { name, path } = own ?? stepReferenceOf(placeholder) ?? {};
    if (name && path)
      known[placeholder] = onlyMatch(
        placeholder,
        path,
        ownValue(results, name) ?? {},
        `the result of step ${name}`,
      );
  }
  return known;
}

/** Fills the action's placeholders. Inserted values are not searched for further placeholders. */
export function fillAction(action: Action, values: PlaceholderValues): Action {
  const insert: Inserter = {
    text: (template) => fillText(template, values),
    values: (template) => fillValues(template, values),
    urlPart: (template) => fillText(template, values, encodeUrlPart),
  };
  return insertInto(action, insert);
}

/**
 * Fills placeholders so that an inserted value is compared literally, never read as a condition or a pattern.
 */
export function fillExpectations(expectations: Expectations, values: PlaceholderValues): Expectations {
  const fill = (expectation: Expectations[string]): unknown => {
    if (isObject(expectation)) {
      const { matches, ...others } = expectation;
      return {
        ...fillValues(others, values),
        ...(matches !== undefined && {
          matches: fillText(matches, values, (value) => textOf(value).replace(/[^\w\s]/g, '\\$&')),
        }),
      };
    }
    const value = fillValues(expectation, values);
    return isObject(value) ? { equals: value } : value;
  };
  return Object.fromEntries(
    Object.entries(expectations).map(([path, given]) => [path, fill(given)]),
  ) as Expectations;
}

/** The parts of a check that may hold placeholders. */
export interface FillableCheck {
  probe: Action;
  find?: { where: Expectations };
  expect: Expectations;
  literal?: boolean;
}

/**
 * Fills a check's placeholders. The returned check has `literal: true`, which makes a second call leave it
 * alone, so a `{{...}}` inside an inserted value is never filled.
 */
export function fillCheck<Check extends FillableCheck>(check: Check, values: PlaceholderValues): Check {
  if (check.literal) return check;
  const { probe, find, expect } = check;
  return {
    ...check,
    literal: true,
    probe: fillAction(probe, values),
    find: find && { ...find, where: fillExpectations(find.where, values) },
    expect: fillExpectations(expect, values),
  };
}

const textOf = (value: Json): string => (typeof value === 'string' ? value : JSON.stringify(value));

/**
 * Refuses empty and all-dot values: even when encoded, such a path segment would address another resource.
 */
function encodeUrlPart(value: Json, name: string): string {
  if (typeof value !== 'object' && !/^\.*$/.test(String(value))) return encodeURIComponent(value);
  throw cannotFill(
    `{{${name}}} is ${textOf(value).slice(0, 40) || 'empty'}, which cannot be part of a URL`,
    'Use a number, or text that is not empty or only dots',
  );
}

/** Replaces each placeholder in the template's strings by its value, as text. */
export function fillText<T>(
  template: T,
  values: PlaceholderValues,
  encode: (value: Json, name: string) => string = textOf,
): T {
  return mapStrings(template, (text) =>
    text.replace(ANY_PLACEHOLDER, (whole, name: string) =>
      isLeft(name, values) ? whole : encode(lookUp(name, values), name),
    ),
  );
}

/** Like `fillText`, but a string that is only a placeholder takes the type of its value. */
function fillValues<T>(template: T, values: PlaceholderValues): T {
  return mapStrings(template, (text) => {
    const name = ONLY_PLACEHOLDER.exec(text)?.[1];
    return name && !isLeft(name, values) ? lookUp(name, values) : fillText(text, values);
  });
}

/** Whether the placeholder stays as it is. Outside a step, `{{steps.NAME.path}}` is ordinary text. */
const isLeft = (name: string, { known, isPlan = false }: PlaceholderValues): boolean =>
  name.startsWith('steps') ? !known : isPlan && name.startsWith('$');

function lookUp(name: string, { operationId, result = {}, input = {}, known = {} }: PlaceholderValues): Json {
  if (name === 'operationId') return operationId;
  if (name in known) return known[name] as Json;
  const [source, what] = name.startsWith('$') ? [result, "the action's result"] : [input, 'the input'];
  return onlyMatch(name, name.replace(/^input/, '$$'), source, what);
}

function onlyMatch(name: string, path: string, source: Json, what: string): Json {
  const found = Array.from(jsonpath.lazyQuery(path, source as JSONValue));
  if (found.length === 1) return found[0]?.value as Json;
  throw cannotFill(
    `{{${name}}} matches ${found.length} values of ${what}`,
    'Change its path to match exactly one value',
  );
}

const cannotFill = (why: string, advice: string): WritError =>
  new WritError('evidence_unavailable', `${why}. ${advice}.`, { problem: why });
