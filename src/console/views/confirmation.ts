import { html } from 'hono/html';
import type { PageContext } from '../viewer.js';
import { page } from './layout.js';
import { form } from './parts.js';
import { type Content, line } from './text.js';

interface Confirmation {
  /** What the button says, such as "Destroy". */
  verb: string;
  /** The id of what is acted on. */
  name: string;
  tab: 'Operations' | 'Environments';
  /** The path that the form posts to, and the path of the page to go back to. */
  action: string;
  back: string;
  isDangerous?: boolean;
}

/** A page that asks before an action is taken. `content` may hold more fields for the form. */
export function confirmationPage(
  context: PageContext,
  { verb, name, tab, action, back, isDangerous }: Confirmation,
  ...content: Content[]
): Response | Promise<Response> {
  const { viewer } = context.var;
  const buttons = html`<div class="row">
    <button class="${isDangerous ? 'danger' : 'primary'}">${verb}</button>
    <a href="${viewer.href(back)}">Go back</a>
  </div>`;
  return page(
    context,
    { title: `${verb} ${name}?`, tab },
    html`<h1>${verb} ${line(name)}?</h1>`,
    form(viewer, action, html`<div class="card">${content}${buttons}</div>`),
  );
}
