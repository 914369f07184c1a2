import { type Flaw, findString, mapStrings } from './json.js';

export const PLACEHOLDER = /\{\{ ?(operationId|(?:\$|input)[.[][^{}]*?) ?\}\}/g;

export const hasPlaceholder = (text: string): boolean => text.search(PLACEHOLDER) >= 0;

/** What the placeholders of a template name, such as `input.orderId`. */
export function placeholdersIn(template: unknown): string[] {
  const names: string[] = [];
  mapStrings(template, (text) => {
    for (const [, name] of text.matchAll(PLACEHOLDER)) names.push(name as string);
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
