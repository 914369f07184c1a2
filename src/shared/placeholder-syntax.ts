import { type Flaw, findString, mapStrings } from './json.js';

export const PLACEHOLDER = /\{\{ ?(operationId|(?:\$|input)[.[][^{}]*?) ?\}\}/g;

/** `PLACEHOLDER`, or a step's result. `{{steps.NAME.path}}` is a placeholder only in a capability with steps. */
export const ANY_PLACEHOLDER = /\{\{ ?(operationId|(?:\$|input|steps)[.[][^{}]*?) ?\}\}/g;

interface StepReference {
  /** Such as `steps.order.body.id`. */
  placeholder: string;
  name: string;
  /** A JSONPath in the step's result, such as `$.body.id`. */
  path: string;
}

export function stepReferenceOf(placeholder: string): StepReference | undefined {
  const [, name, rest] = /^steps\.?([^.[]*)(.*)$/s.exec(placeholder) ?? [];
  return name === undefined ? undefined : { placeholder, name, path: `$${rest}` };
}

export const stepReferencesIn = (template: unknown): StepReference[] =>
  placeholdersIn(template, ANY_PLACEHOLDER).flatMap((name) => stepReferenceOf(name) ?? []);

export const hasPlaceholder = (text: string): boolean => text.search(PLACEHOLDER) >= 0;

/** What the placeholders of a template name, such as `input.orderId`. */
export function placeholdersIn(template: unknown, syntax = PLACEHOLDER): string[] {
  const names: string[] = [];
  mapStrings(template, (text) => {
    for (const [, name] of text.matchAll(syntax)) names.push(name as string);
  });
  return names;
}

/** The path of the first placeholder for the action's result (`$`), a capability's `input`, or the id. */
export function findPlaceholderOf(
  source: '$' | 'input' | 'operationId',
  template: unknown,
): Flaw['path'] | undefined {
  return findString(template, (text) => placeholdersIn(text).some((name) => name.startsWith(source)));
}
