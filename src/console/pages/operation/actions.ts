import { Hono } from 'hono';
import { html } from 'hono/html';
import type { ApprovalListing } from '../../../shared/approval.js';
import { hasCode } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import { mayPrintMore, type Observation } from '../../../shared/observation.js';
import type { OperationRecord } from '../../../shared/record.js';
import { type Pages, path, type Viewer } from '../../viewer.js';
import { actionView } from '../../views/action.js';
import { confirmationPage } from '../../views/confirmation.js';
import { linkToOperation, operationPath } from '../../views/operation-link.js';
import { badge, facts, notice } from '../../views/parts.js';
import { type Content, json, line, text } from '../../views/text.js';

/** Long enough for most actions to end before their page is shown. */
const WAIT = '3s';

const undoRequestOf = (viewer: Viewer, id: string): Promise<JsonObject> =>
  viewer.get(path`/v1/operations/${id}/compensation`);

export function cancelButton(
  viewer: Viewer,
  { operationId, observation, cancelRequestedAt, finishedAt }: OperationRecord,
): Content {
  if (finishedAt && !mayPrintMore(observation, true)) return undefined;
  if (cancelRequestedAt) return badge('cancel requested', 'warn');
  return (
    viewer.has('runtime') &&
    html`<a class="button" href="${viewer.href(`${operationPath(operationId)}/cancel`)}">Cancel…</a>`
  );
}

/** The button that undoes the operation, or a notice of how far its undo has got. */
export async function undoControls(
  viewer: Viewer,
  record: OperationRecord,
): Promise<{ button?: Content; progress?: Content }> {
  const { operationId, observation, compensations, finishedAt } = record;
  if (observation.undoneBy)
    return { progress: notice('neutral', html`Undone by ${linkToOperation(viewer, observation.undoneBy)}.`) };
  if (!finishedAt) return {};
  const undo = await undoRequestOf(viewer, operationId).catch((error) => {
    if (!hasCode(error, 'not_compensable')) throw error;
  });
  const last = compensations.at(-1);
  const progress =
    last &&
    notice(
      'warn',
      html`Its undo ${linkToOperation(viewer, last.operationId)} has the status ${last.status}.`,
    );
  if (!undo || undo.operationId === last?.operationId) return { progress };

  const button = html`<a class="button" href="${viewer.href(`${operationPath(operationId)}/undo`)}">Undo…</a>`;
  const { approvals } = await viewer.get<{ approvals: ApprovalListing[] }>('/v1/approvals', {
    all: true,
    operationId: String(undo.operationId),
  });
  const approval = approvals.find(({ state }) => state === 'pending' || state === 'approved');
  if (!approval) return { button, progress };
  const url = viewer.href(path`/console/approvals/${approval.approvalId}`);
  return approval.state === 'pending'
    ? {
        progress: notice(
          'warn',
          html`The undo <a href="${url}">waits for an approval</a>. Once it is approved, start it here.`,
        ),
      }
    : {
        button,
        progress: notice(
          'good',
          html`The undo <a href="${url}">is approved</a>, and has not started. Choose Undo to start it.`,
        ),
      };
}

export const actionRoutes = new Hono<Pages>()
  .get('/operations/:id/cancel', async (context) => {
    const id = context.req.param('id');
    const { summary, status } = await context.var.viewer.get<Observation>(path`/v1/operations/${id}`);
    const back = operationPath(id);
    return confirmationPage(
      context,
      {
        verb: 'Cancel operation',
        name: id,
        tab: 'Operations',
        action: `${back}/cancel`,
        back,
        isDangerous: true,
      },
      facts([
        ['Status', badge(status)],
        ['Summary', text(summary)],
      ]),
      html`<p>Writ stops its processes and sends nothing more. What it has already done stays done.</p>`,
    );
  })
  .post('/operations/:id/cancel', async (context) => {
    const { viewer } = context.var;
    const id = context.req.param('id');
    // Check that the operation exists. The API would remember a cancel of an unknown id, and apply it later.
    await viewer.get(path`/v1/operations/${id}`);
    await viewer.post(path`/v1/operations/${id}/cancel`, undefined, { wait: '0' });
    return context.redirect(viewer.href(operationPath(id)), 303);
  })
  .get('/operations/:id/undo', async (context) => {
    const id = context.req.param('id');
    const undo = await undoRequestOf(context.var.viewer, id);
    const hasSteps = undo.actionType === 'capability';
    const back = operationPath(id);
    return confirmationPage(
      context,
      { verb: 'Undo', name: id, tab: 'Operations', action: `${back}/undo`, back },
      html`<p>This starts the undo that was recorded with the operation. Policy judges it like any other request. If it needs an approval, someone else must give that.</p>`,
      facts([
        ['Runs as', line(String(undo.operationId), 200)],
        ['Undoes the call', hasSteps && json(undo.actionPayload)],
      ]),
      hasSteps
        ? html`<p>The steps are undone in reverse order. A step with no recorded undo keeps its effect.</p>`
        : actionView(undo),
    );
  })
  .post('/operations/:id/undo', async (context) => {
    const { viewer } = context.var;
    const id = context.req.param('id');
    const answer = await viewer.post<Observation | ApprovalListing>(
      path`/v1/operations/${id}/compensate`,
      undefined,
      { wait: WAIT },
    );
    return context.redirect(
      viewer.href(operationPath('approvalId' in answer ? id : answer.operationId)),
      303,
    );
  });
