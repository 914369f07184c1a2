import { isObject } from '../../shared/json.js';

/**
 * Calls `visit` with each field of each object in a parser's tree, outermost first. Both parsers name a node by the
 * field that holds it. If `visit` returns `skip`, the field's value is not entered.
 */
export function walk(tree: unknown, visit: (field: string, value: unknown) => unknown): void {
  if (Array.isArray(tree)) for (const item of tree) walk(item, visit);
  else if (isObject(tree))
    for (const [field, value] of Object.entries(tree)) if (visit(field, value) !== 'skip') walk(value, visit);
}

/** Every node of one type in the tree. */
export function findAll<Node>(tree: unknown, type: string): Node[] {
  const found: Node[] = [];
  walk(tree, (field, value) => field === type && value && found.push(value as Node));
  return found;
}

/** The tree as text, without the positions at which its parts were written. */
export const keyOf = (tree: unknown): string =>
  JSON.stringify(tree, (field, value) =>
    /^(location|span)$|_(start|end|token)$/.test(field) ? undefined : value,
  );
