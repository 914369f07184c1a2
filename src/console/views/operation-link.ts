import { html } from 'hono/html';
import { path, type Viewer } from '../viewer.js';
import { type Html, line } from './text.js';

export const operationPath = (id: string): string => path`/console/operations/${id}`;

export function linkToOperation(viewer: Viewer, id: string): Html {
  return html`<a href="${viewer.href(operationPath(id))}">${line(id, 60)}</a>`;
}
