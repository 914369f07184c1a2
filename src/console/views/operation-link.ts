import { html } from 'hono/html';
import { path, type Visit } from '../visit.js';
import { type Html, line } from './text.js';

export const operationPath = (id: string): string => path`/console/operations/${id}`;

export function linkToOperation(visit: Visit, id: string): Html {
  return html`<a href="${visit.href(operationPath(id))}">${line(id, 60)}</a>`;
}
