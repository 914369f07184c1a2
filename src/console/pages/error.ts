import { html } from 'hono/html';
import { httpStatusOf } from '../../gateway/problems.js';
import type { Failure } from '../../shared/errors.js';
import type { PageContext } from '../viewer.js';
import { page } from '../views/layout.js';
import { notice } from '../views/parts.js';
import { text } from '../views/text.js';

const TITLES: Record<number, string> = { 403: 'Not allowed', 404: 'Not found' };

export function errorPage(context: PageContext, { code, message }: Failure): Response | Promise<Response> {
  const status = httpStatusOf(code);
  const title = TITLES[status] ?? 'That did not work';
  return page(
    context,
    { title, status },
    html`<h1>${title}</h1>`,
    notice('bad', text(message)),
    html`<p class="muted">Error code <code>${code}</code> · <a href="/console">Go to the inbox</a></p>`,
  );
}
