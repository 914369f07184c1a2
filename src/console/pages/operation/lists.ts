import { html } from 'hono/html';
import { table } from '../../views/parts.js';
import type { Content } from '../../views/text.js';

const MAX_ROWS = 100;

/** A table of the first hundred items, which says how many were left out and where they are. */
export function boundedTable<Item>(
  headings: string[],
  items: Item[],
  rowOf: (item: Item) => Content[],
  whereRestIs = 'The full record has them all.',
): Content {
  const more = items.length - MAX_ROWS;
  return [
    table(headings, items.slice(0, MAX_ROWS).map(rowOf)),
    more > 0 && html`<p class="muted">And ${more.toLocaleString('en')} more. ${whereRestIs}</p>`,
  ];
}
