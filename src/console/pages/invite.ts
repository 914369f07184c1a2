import { Hono } from 'hono';
import { html } from 'hono/html';
import type { ConsoleLink } from '../../shared/console-links.js';
import { hasCode } from '../../shared/errors.js';
import { fieldsOf, type PageContext, type Pages } from '../viewer.js';
import { page } from '../views/layout.js';
import { form, notice, time } from '../views/parts.js';
import { type Content, line, text } from '../views/text.js';

function invitePage(
  context: PageContext,
  outcome?: Content,
  refusedName?: string,
): Response | Promise<Response> {
  return page(
    context,
    { title: 'Invite an approver', tab: 'Inbox', status: refusedName === undefined ? 200 : 400 },
    html`<div class="card narrow">
      <h1>Invite an approver</h1>
      ${outcome}
      <p>The link logs one person in, once. That person can approve, deny, resolve and undo, but cannot approve a request that you could not.</p>
      ${form(
        context.var.viewer,
        '/console/invite',
        html`<label for="name">Name, for the audit log</label>
        <input id="name" name="name" value="${refusedName}" autocomplete="off" required>
        <button class="primary">Make a link</button>`,
      )}
    </div>`,
  );
}

export const inviteRoutes = new Hono<Pages>()
  .get('/invite', (context) => invitePage(context))
  .post('/invite', async (context) => {
    const { name = '' } = await fieldsOf(context);
    try {
      const { url, expiresAt } = await context.var.viewer.post<ConsoleLink>('/v1/console/links', {
        approver: name.trim(),
      });
      return invitePage(context, [
        notice(
          'good',
          html`Send this link to ${line(name)}. It is shown only now, and expires ${time(expiresAt)}.`,
        ),
        html`<pre class="copy"><code>${url}</code></pre>`,
      ]);
    } catch (error) {
      if (!hasCode(error, 'invalid_request')) throw error;
      return invitePage(context, notice('bad', text(error.message)), name);
    }
  });
