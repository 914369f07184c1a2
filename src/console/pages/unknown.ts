import { Hono } from 'hono';
import { html } from 'hono/html';
import { httpStatusOf } from '../../gateway/problems.js';
import { hasCode, WritError } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import type { LostWrite, StepReport } from '../../shared/observation.js';
import type { OperationRecord } from '../../shared/record.js';
import type { Recovery } from '../../shared/recovery.js';
import { countOf } from '../../shared/text.js';
import { fieldsOf, type PageContext, type Pages, path, type Viewer } from '../viewer.js';
import { actionView, capabilityOf, fieldsView } from '../views/action.js';
import { page } from '../views/layout.js';
import { operationPath } from '../views/operation-link.js';
import { badge, facts, form, notice, table, time } from '../views/parts.js';
import { type Content, type Html, line, text } from '../views/text.js';

type Fields = Awaited<ReturnType<typeof fieldsOf>>;

/** How long a form waits for the outcome. After that, the operation's page updates by itself. */
const WAIT = '10s';

const VERDICTS = {
  present: ['Found', 'good'],
  absent: ['Not found', 'neutral'],
  inconclusive: ['Inconclusive', 'warn'],
} as const;

const EFFECTS = {
  applied: 'It happened',
  none: 'It did not happen',
  partial: 'It happened in part',
};
const EFFECTS_OF_FAILED_UNDO = {
  none: 'I have undone this step by hand. Go on with the earlier steps',
  partial: 'Leave the rest as it is. Send nothing more',
};

const recordOf = (viewer: Viewer, id: string): Promise<OperationRecord> =>
  viewer.get(path`/v1/operations/${id}/record`);
const hasFailedUndo = ({ observation }: OperationRecord): boolean =>
  observation.error?.code === 'undo_failed';
const stepWithFailedUndo = (record: OperationRecord): StepReport | undefined =>
  hasFailedUndo(record) ? record.observation.steps?.find(({ undo }) => undo?.error) : undefined;

/** For a capability with steps: the id of the step or undo that holds the call up. */
function blockingRunOf(record: OperationRecord): string | undefined {
  const { steps = [] } = record.observation;
  if (hasFailedUndo(record)) return stepWithFailedUndo(record)?.undo?.operationId;
  return steps.flatMap((step) => [step, step.undo]).find((run) => run?.status === 'unknown')?.operationId;
}

function sentView({ request, routes = [request], observation }: OperationRecord): Content {
  if (observation.steps) return undefined;
  const route = routes.find((one) => capabilityOf(one)?.route?.name === observation.route) ?? request;
  return [html`<h3>What was sent</h3>`, actionView(route)];
}

function lostWritesView(writes: LostWrite[]): Html {
  const rows = writes.map(({ method, url, sentAt, cause }) => [
    text(`${method} ${url}`),
    time(sentAt),
    text(cause),
  ]);
  return html`<h3>Requests with no clear answer</h3>${table(['Request', 'Sent', 'What happened'], rows)}`;
}

function lookupsView({ lookups, lastLookup }: Partial<Recovery> = {}): Html {
  // An operation from before the history was kept has only its last lookup.
  const readings = lookups ?? (lastLookup ? [{ ...lastLookup, count: 1 }] : []);
  const rows = readings
    .toReversed()
    .map(({ at, count, verdict, unavailable, actual }, index) => [
      [time(at), count > 1 && html`<p class="muted">${count} times in a row</p>`],
      badge(VERDICTS[verdict][0], VERDICTS[verdict][1]),
      unavailable === undefined
        ? fieldsView(index === 0 && lastLookup ? lastLookup.actual : actual)
        : text(unavailable),
    ]);
  return html`<h3>What each lookup saw</h3>${
    rows.length > 0
      ? table(['When', 'Verdict', 'Saw'], rows)
      : html`<p class="muted">No lookup has run. Check the target yourself.</p>`
  }`;
}

/** `typed.back` is the operation whose page to return to, which for a step is its call. */
function resolveForm(viewer: Viewer, record: OperationRecord, typed: Fields): Html {
  const isUndo = hasFailedUndo(record);
  const choices = Object.entries(isUndo ? EFFECTS_OF_FAILED_UNDO : EFFECTS).map(
    ([effect, label]) =>
      html`<label><input type="radio" name="effect" value="${effect}" required ${typed.effect === effect && 'checked'}> ${label}</label>`,
  );
  const step = stepWithFailedUndo(record);
  // The step is in the address, so that a live update does not carry what was typed over to another step.
  const action = path`/console/operations/${record.operationId}/resolve` + (step ? path`/${step.name}` : '');
  return form(
    viewer,
    action,
    html`<input type="hidden" name="back" value="${typed.back}">
    <fieldset><legend>What did you find at the target?</legend>${choices}</fieldset>
    <label for="resolve-reason">How do you know?</label>
    <textarea id="resolve-reason" name="reason" rows="2" maxlength="2000" required>${typed.reason}</textarea>
    ${
      !isUndo &&
      html`<details ${typed.result !== undefined && 'open'}><summary>Add the target's answer</summary>
      <label for="resolve-result">Result as JSON, if checks or later steps read it</label>
      <textarea id="resolve-result" name="result" rows="3" spellcheck="false">${typed.result}</textarea></details>`
    }
    <div class="row"><button class="primary">Resolve</button></div>`,
  );
}

/** What a person needs to settle an `unknown`. Shows nothing for an operation with another status. */
export async function unknownSection(viewer: Viewer, record: OperationRecord): Promise<Content> {
  if (record.status !== 'unknown') return undefined;
  const runId = blockingRunOf(record);
  const run = runId ? await recordOf(viewer, runId) : record;
  const isUndo = hasFailedUndo(record);
  const { error, summary } = record.observation;
  const { recovery, writesInDoubt = [] } = run.observation;
  // Resolve a step by its own id. By the call's id, a form that is out of date could settle a later step.
  const resolved = isUndo ? record : run;
  return html`<section class="card attention">
    <h2>${isUndo ? 'An undo failed' : 'Writ cannot tell whether this happened'}</h2>
    <div class="columns">
      <div class="stack">
        ${facts([
          ['What happened', text(error?.message ?? summary)],
          [
            isUndo ? 'Undo' : 'Step',
            runId && html`<a href="${viewer.href(operationPath(runId))}">${line(runId)}</a>`,
          ],
          ['Sent', recovery?.sentAt && [time(recovery.sentAt), `, ${countOf(recovery.sends ?? 1, 'time')}`]],
          ['Why not resent', recovery?.whyNotResent && text(recovery.whyNotResent)],
          ['Next lookup', recovery?.nextLookupAt && time(recovery.nextLookupAt)],
        ])}
        ${sentView(run)}
        ${writesInDoubt.length > 0 && lostWritesView(writesInDoubt)}
        ${!isUndo && lookupsView(run.recovery)}
        ${form(viewer, path`/console/operations/${record.operationId}/reconcile`, html`<div class="row"><button>${isUndo ? 'Try the undo again' : 'Look again'}</button></div>`)}
      </div>
      <div class="panel">${viewer.has('approver') ? resolveForm(viewer, resolved, { back: record.operationId }) : html`<p>Resolving takes the role approver.</p>`}</div>
    </div>
  </section>`;
}

/** A failed undo is resolved by its call's id, so a form that is out of date would settle another step's undo. */
async function assertUndoWaits(viewer: Viewer, id: string, step: string): Promise<void> {
  if (stepWithFailedUndo(await recordOf(viewer, id))?.name === step) return;
  throw new WritError(
    'not_resolvable',
    `Operation ${id} no longer waits for the undo of step ${step}, so nothing was done. Open the operation again.`,
  );
}

function parseResult(typed: string): Json {
  try {
    return JSON.parse(typed);
  } catch {
    throw new WritError('invalid_request', 'The result is not JSON. Correct it, or leave it empty.');
  }
}

/** Shows why a resolution was refused, with what the person typed. */
async function refusedPage(
  context: PageContext,
  id: string,
  { failure }: WritError,
  typed: Fields,
): Promise<Response> {
  const { viewer } = context.var;
  const record = await recordOf(viewer, id);
  return page(
    context,
    { title: 'Not resolved', tab: 'Operations', status: httpStatusOf(failure.code) },
    html`<h1>Not resolved</h1>`,
    notice('bad', text(failure.message)),
    record.status === 'unknown' && html`<div class="card">${resolveForm(viewer, record, typed)}</div>`,
    html`<p><a href="${viewer.href(operationPath(typed.back ?? id))}">Back to the operation</a></p>`,
  );
}

export const unknownRoutes = new Hono<Pages>()
  .post('/operations/:id/reconcile', async (context) => {
    const { viewer } = context.var;
    const id = context.req.param('id');
    await viewer.post(path`/v1/operations/${id}/reconcile`, undefined, { wait: WAIT });
    return context.redirect(viewer.href(operationPath(id)), 303);
  })
  .post('/operations/:id/resolve/:step?', async (context) => {
    const { viewer } = context.var;
    const { id, step } = context.req.param();
    if (step) await assertUndoWaits(viewer, id, step);
    const typed = await fieldsOf(context);
    const { effect, reason = '', result, back = id } = typed;
    try {
      const resolution = { effect, reason, result: result && parseResult(result) };
      await viewer.post(path`/v1/operations/${id}/resolve`, resolution, { wait: WAIT });
    } catch (error) {
      if (!hasCode(error, 'invalid_request', 'not_resolvable')) throw error;
      return refusedPage(context, id, error, typed);
    }
    return context.redirect(viewer.href(operationPath(back)), 303);
  });
