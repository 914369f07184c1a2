import { Hono } from 'hono';
import { html } from 'hono/html';
import { describeGuestFacts } from '../../../shared/guest-facts.js';
import type { Observation } from '../../../shared/observation.js';
import type { OperationRecord } from '../../../shared/record.js';
import { type Pages, path, type Viewer } from '../../viewer.js';
import { page } from '../../views/layout.js';
import { linkToOperation, operationPath } from '../../views/operation-link.js';
import { badge, facts, live, notice, section, time } from '../../views/parts.js';
import { type Content, type Html, line, text } from '../../views/text.js';
import { unknownSection } from '../unknown.js';
import { actionRoutes, cancelButton, undoControls } from './actions.js';
import { artifactRoutes, artifactSection, attachment, imageSection } from './artifacts.js';
import { changeSection, diffRoutes } from './diff.js';
import { outputSection } from './output.js';
import { receiptSection } from './receipt.js';
import { checkSection, networkSection, requestSection, stepSection, timelineSection } from './sections.js';

const BASES = { observed: 'seen by Writ', reported: 'as reported', stated: 'as a person stated' };

const effectOf = ({ effect, effectBasis }: Observation): string =>
  effect === 'unknown' ? 'not known' : `${effect}, ${BASES[effectBasis]}`;

function detailSection(viewer: Viewer, record: OperationRecord, recordUrl: string): Html {
  const { identity, ticket, placement, request, observation, createdAt, runId, operationId } = record;
  const { workflowUrl, environmentId, host } = placement;
  const { approvalId } = ticket;
  const resolution = observation.recovery?.resolution;
  const reported = record.manifest?.reportedByGuest;
  return section(
    'Details',
    facts([
      ['Effect', effectOf(observation)],
      ["Only the guest's word", reported && describeGuestFacts(reported)],
      ['Settled by', resolution && line(resolution.who ?? resolution.by)],
      ['Reason', resolution?.reason && text(resolution.reason)],
      ['Action', typeof request.actionType === 'string' && line(request.actionType)],
      ['Route', observation.route && line(observation.route)],
      ['Undoes', typeof request.compensates === 'string' && linkToOperation(viewer, request.compensates)],
      ['Subject', line(identity.subject)],
      ['On behalf of', identity.onBehalfOf && line(identity.onBehalfOf)],
      ['Targets', line(ticket.targets.join(', '))],
      ['Risk', ticket.risk],
      [
        'Approval',
        approvalId &&
          html`<a href="${viewer.href(path`/console/approvals/${approvalId}`)}">${line(approvalId)}</a>`,
      ],
      ['Environment', environmentId && line(environmentId)],
      ['Run', runId !== operationId && line(runId)],
      ['Host', host !== '' && line(host)],
      ['Created', time(createdAt)],
    ]),
    html`<p><a href="${recordUrl}">Download the full record</a></p>`,
    workflowUrl && html`<p><a href="${workflowUrl}" rel="noreferrer">Open its workflow in Temporal</a></p>`,
  );
}

async function heading(viewer: Viewer, record: OperationRecord): Promise<Content> {
  const { operationId, observation } = record;
  const { status, summary, error, warnings = [] } = observation;
  const undo = await undoControls(viewer, record);
  return [
    html`<div class="title">
      <div class="row"><h1>${line(operationId, 200)}</h1>${badge(status)}</div>
      <div class="row">${cancelButton(viewer, record)}${undo.button}</div>
    </div>`,
    text(summary),
    undo.progress,
    error && status !== 'unknown' && notice('bad', html`<code>${error.code}</code> ${text(error.message)}`),
    warnings.map((warning) => notice('warn', text(warning))),
  ];
}

export const operationRoutes = new Hono<Pages>()
  .get('/operations/:id', async (context) => {
    const { viewer } = context.var;
    const record = await viewer.get<OperationRecord>(path`/v1/operations/${context.req.param('id')}/record`);
    const { operationId, observation, preconditions, evidence } = record;
    const recordUrl = viewer.href(`${operationPath(operationId)}/record`);
    // Output is a part of its own, so that new lines do not redraw what a person is reading elsewhere.
    const main = [
      live('request', stepSection(viewer, observation), requestSection(record, recordUrl)),
      live('output', await outputSection(viewer, observation)),
      live(
        'findings',
        checkSection('Preconditions', preconditions),
        checkSection('Evidence', evidence),
        imageSection(viewer, record),
        await changeSection(viewer, record),
        artifactSection(viewer, record),
        networkSection(record),
        await receiptSection(viewer, record),
      ),
    ];
    return page(
      context,
      { title: `${operationId} (${observation.status})`, tab: 'Operations' },
      live('heading', await heading(viewer, record)),
      live('unknown', await unknownSection(viewer, record)),
      html`<div class="columns">
        <div class="stack">${main}</div>
        ${live('details', detailSection(viewer, record, recordUrl), timelineSection(record))}
      </div>`,
    );
  })
  .get('/operations/:id/:part{record|receipt}', async ({ var: { viewer }, req }) => {
    const { id, part } = req.param();
    return attachment(await viewer.fetch('GET', path`/v1/operations/${id}/${part}`), `${id}.${part}.json`);
  })
  .route('/', actionRoutes)
  .route('/', artifactRoutes)
  .route('/', diffRoutes);
