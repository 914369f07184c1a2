import { Hono } from 'hono';
import { html } from 'hono/html';
import { httpStatusOf } from '../../gateway/problems.js';
import type { Approval } from '../../shared/approval.js';
import { parseArtifactUri, urisIn } from '../../shared/artifact.js';
import { type Failure, hasCode } from '../../shared/errors.js';
import type { OperationRecord } from '../../shared/record.js';
import { fieldsOf, type PageContext, type Pages, path, type Viewer } from '../viewer.js';
import { capabilityOf, fieldsView, routesView, undoView } from '../views/action.js';
import { page } from '../views/layout.js';
import { askerView, nameOf, titleOf } from '../views/names.js';
import { operationPath } from '../views/operation-link.js';
import { badge, facts, form, live, notice, section, time } from '../views/parts.js';
import { type Content, type Html, line, text } from '../views/text.js';
import { downloadUrl } from './operation/artifacts.js';
import { similarSection } from './similar.js';

const RISK_TONES = { low: 'neutral', medium: 'warn', high: 'bad' } as const;
const MAX_FILES = 100;

const pathOf = (approvalId: string): string => path`/console/approvals/${approvalId}`;

/** The operation that ran under the approval, if the agent has sent the request again. */
async function operationUnder(
  viewer: Viewer,
  { approvalId, operationId }: Approval,
): Promise<OperationRecord | undefined> {
  const record = await viewer
    .get<OperationRecord>(path`/v1/operations/${operationId}/record`)
    .catch((error) => (hasCode(error, 'not_found') ? undefined : Promise.reject(error)));
  return record?.ticket.approvalId === approvalId ? record : undefined;
}

function decisionForm(viewer: Viewer, { approvalId, expiresAt }: Approval, typedReason?: string): Content {
  if (!viewer.has('approver'))
    return html`<p>It waits for someone with the role approver, and expires ${time(expiresAt)}.</p>`;
  return form(
    viewer,
    pathOf(approvalId),
    html`<label for="reason">Reason <span class="muted">(optional)</span></label>
    <textarea id="reason" name="reason" rows="2" maxlength="2000" aria-describedby="reason-hint">${typedReason}</textarea>
    <p id="reason-hint" class="muted">The agent is told the reason for a denial.</p>
    <div class="row choices">
      <button name="decision" value="approve" class="primary">Approve</button>
      <button name="decision" value="deny" class="danger">Deny</button>
    </div>
    <p class="muted">Expires ${time(expiresAt)}.</p>`,
  );
}

async function outcomeView(viewer: Viewer, approval: Approval): Promise<Content> {
  const { state, decision, expiresAt, approvalId } = approval;
  const operation = await operationUnder(viewer, approval);
  // An approval that was given also becomes `expired`, once its time is over.
  const verb = { denied: 'Denied', withdrawn: 'Withdrawn' }[state as string] ?? 'Approved';
  const canChange = viewer.has('approver') && !operation;
  const button = (value: string, label: string): Html =>
    form(viewer, pathOf(approvalId), html`<button name="decision" value="${value}">${label}</button>`);
  return [
    decision &&
      notice(verb === 'Approved' ? 'good' : 'neutral', [
        html`<p><strong>${verb}</strong> by ${line(nameOf(decision.by))} ${time(decision.at)}.</p>`,
        decision.reason !== undefined && text(decision.reason),
      ]),
    operation &&
      html`<p>${state === 'denied' ? 'It had already started. ' : ''}<a href="${viewer.href(operationPath(operation.operationId))}">See the operation</a> ${badge(operation.status)}</p>`,
    !operation &&
      state === 'approved' &&
      html`<p>It runs when the agent sends it again. The approval ends ${time(expiresAt)}.</p>`,
    !operation &&
      state === 'expired' &&
      notice(
        'warn',
        html`This request expired ${time(expiresAt)}, and was not run. The agent can ask again.`,
      ),
    canChange && state === 'approved' && button('deny', 'Take it back'),
    canChange &&
      state === 'denied' &&
      Date.parse(expiresAt) > Date.now() &&
      button('lift', 'Let the agent ask again'),
    html`<p><a href="${viewer.href('/console')}">Back to the inbox</a></p>`,
  ];
}

/** Links to the stored files that the request names, such as an uploaded body. A URI alone says nothing of what is sent. */
function filesView(viewer: Viewer, routes: object): Content {
  const uris = urisIn(routes).filter((uri) => parseArtifactUri(uri)?.tenant === viewer.tenant);
  const links = uris
    .slice(0, MAX_FILES)
    .map((uri) => html`<div><a href="${downloadUrl(viewer, uri, uri)}">${line(uri)}</a></div>`);
  const more = uris.length > MAX_FILES && html`<div>And ${uris.length - MAX_FILES} more, in the JSON.</div>`;
  return uris.length > 0 && facts([['Files to read first', [links, more]]]);
}

function requestSections(viewer: Viewer, approval: Approval): Content {
  const { approvalId, identity, requestedBy, operationId, createdAt, reasons, grant } = approval;
  const routes = approval.routes ?? [approval.request];
  const input = capabilityOf(routes[0])?.input;
  const wholeUrl = viewer.href(`${pathOf(approvalId)}/json`);
  return [
    input !== undefined &&
      html`<section class="card input"><h2>Input</h2>${fieldsView(input, wholeUrl)}</section>`,
    section(
      'What will be sent',
      routesView(routes, wholeUrl),
      filesView(viewer, routes),
      html`<p><a href="${wholeUrl}">Download the request as JSON</a></p>`,
    ),
    section(
      'Who asks, and why it needs approval',
      facts([
        ['Agent', text(identity.subject)],
        ['On behalf of', identity.onBehalfOf !== undefined && text(identity.onBehalfOf)],
        ['Token', html`${line(nameOf(requestedBy), 300)} <code class="muted">${requestedBy.tokenId}</code>`],
        ['Asked', time(createdAt)],
        ['Policy says', reasons.map((reason) => html`<div>${text(reason)}</div>`)],
        ['Access', text(grant.scopes.join(', '), wholeUrl)],
        ['Can be undone', undoView(routes)],
        ['Operation id', text(operationId)],
      ]),
    ),
  ];
}

async function approvalPage(
  context: PageContext,
  id: string,
  refusal?: Failure,
  typedReason?: string,
): Promise<Response> {
  const { viewer } = context.var;
  const approval = await viewer.get<Approval>(path`/v1/approvals/${id}`);
  const { summary, grant, identity, state } = approval;
  const title = titleOf(summary.action, grant.targets);
  const decision =
    state === 'pending' ? decisionForm(viewer, approval, typedReason) : await outcomeView(viewer, approval);
  return page(
    context,
    { title, tab: 'Inbox', status: refusal && httpStatusOf(refusal.code), liveUrl: viewer.href(pathOf(id)) },
    html`<h1>${line(title)}</h1>`,
    live(
      'state',
      html`<p class="row">${badge(state)} ${badge(`${grant.risk} risk`, RISK_TONES[grant.risk])} <span class="muted">Asked by ${askerView(identity)}</span></p>`,
    ),
    refusal && notice('bad', text(refusal.message)),
    html`<div class="columns">
      <div class="stack">${!viewer.isRefresh && [requestSections(viewer, approval), await similarSection(viewer, approval)]}</div>
      <div class="sticky">${live('decision', section('Decision', decision))}</div>
    </div>`,
  );
}

export const approvalRoutes = new Hono<Pages>()
  .get('/approvals/:id', (context) => approvalPage(context, context.req.param('id')))
  .get('/approvals/:id/json', async (context) => {
    const approval = await context.var.viewer.get<Approval>(path`/v1/approvals/${context.req.param('id')}`);
    return context.body(JSON.stringify(approval, null, 2), 200, {
      'Content-Type': 'application/json',
      'Content-Disposition': `attachment; filename="${approval.approvalId}.json"`,
    });
  })
  .post('/approvals/:id', async (context) => {
    const { viewer } = context.var;
    const id = context.req.param('id');
    const { decision = '', reason } = await fieldsOf(context);
    if (!['approve', 'deny', 'lift'].includes(decision))
      return approvalPage(
        context,
        id,
        { code: 'invalid_request', message: 'The form named no decision. Press one of the buttons.' },
        reason,
      );
    try {
      await viewer.post(path`/v1/approvals/${id}/${decision}`, { reason });
    } catch (error) {
      if (!hasCode(error, 'forbidden', 'not_approvable', 'invalid_request')) throw error;
      return approvalPage(context, id, error.failure, reason);
    }
    return context.redirect(viewer.href(pathOf(id)), 303);
  });
