import { randomBytes } from 'node:crypto';
import { Hono } from 'hono';
import { html } from 'hono/html';
import type { EnvironmentState, EnvironmentView } from '../../request/persistent-environment.js';
import type { ApprovalListing } from '../../shared/approval.js';
import { hasCode, WritError } from '../../shared/errors.js';
import type { Observation } from '../../shared/observation.js';
import { countOf } from '../../shared/text.js';
import { fieldsOf, type Pages, path, type Viewer } from '../viewer.js';
import { confirmationPage } from '../views/confirmation.js';
import { page } from '../views/layout.js';
import { operationPath } from '../views/operation-link.js';
import { badge, empty, facts, live, notice, type Tone, table, time } from '../views/parts.js';
import { type Content, line, plain } from '../views/text.js';

const PATH = '/console/environments';
const MAX_ROWS = 200;
const TONES: Record<EnvironmentState, Tone> = {
  provisioning: 'busy',
  started: 'busy',
  ready: 'good',
  stopping: 'warn',
  paused: 'neutral',
  destroyed: 'neutral',
  failed: 'bad',
};
const END_REASONS = {
  request: undefined,
  idle: 'it was idle',
  ttl: 'its time ran out',
  lost: 'its sandbox was lost',
};
const VERBS = { pause: 'Pause', destroy: 'Destroy' };
type Change = keyof typeof VERBS;

function allowedChangesOf({ state }: EnvironmentView): Change[] {
  if (state === 'destroyed' || state === 'failed') return [];
  return state === 'ready' ? ['pause', 'destroy'] : ['destroy'];
}

const changePath = (id: string, change: Change): string => path`/console/environments/${id}/${change}`;

/** Names the workspace, so that a form cannot act on a later environment that took the same name. */
const idPrefixOf = ({ workspaceId }: EnvironmentView, change: Change): string => `${change}-${workspaceId}-`;

function rowOf(viewer: Viewer, environment: EnvironmentView): Content[] {
  const { environmentId, state, server, endedFor, problem, activeAt, expiresAt, persistence } = environment;
  const remark = problem ?? (endedFor && END_REASONS[endedFor]);
  const buttons = allowedChangesOf(environment).map(
    (change) =>
      html`<a class="button" href="${viewer.href(changePath(environmentId, change))}" aria-label="${VERBS[change]} ${plain(environmentId)}">${VERBS[change]}…</a>`,
  );
  return [
    html`<strong>${line(environmentId)}</strong><div class="muted">${server ? html`serves ${line(server.target)}` : `persistence: ${persistence}`}</div>`,
    html`${badge(state, TONES[state])}${remark && html`<div class="muted">${line(remark)}</div>`}`,
    time(activeAt),
    expiresAt && !['destroyed', 'failed', 'paused'].includes(state) ? time(expiresAt) : '–',
    ...(viewer.has('runtime') ? [buttons.length > 0 ? html`<div class="row">${buttons}</div>` : '–'] : []),
  ];
}

function consequenceOf({ persistence }: EnvironmentView, change: Change): Content {
  if (change === 'pause')
    return html`Its processes stop, and its files are saved. <code>writ env resume</code> brings it back with those files.`;
  const files =
    persistence === 'ephemeral' ? 'its files are deleted' : 'a last snapshot of its files is saved';
  return `Its processes stop, and ${files}. The environment cannot be resumed.`;
}

/** An approval is valid for one operationId, so this reuses the id of an earlier try that needed an approval. */
async function operationIdFor(viewer: Viewer, prefix: string): Promise<string> {
  const { approvals } = await viewer.get<{ approvals: ApprovalListing[] }>('/v1/approvals', {
    all: true,
    limit: 1000,
  });
  const held = approvals.find(
    ({ operationId, state }) => operationId.startsWith(prefix) && ['pending', 'approved'].includes(state),
  );
  const isUnused =
    held &&
    (await viewer.get(path`/v1/operations/${held.operationId}`).then(
      () => false,
      (error) => hasCode(error, 'not_found') || Promise.reject(error),
    ));
  return isUnused ? held.operationId : prefix + randomBytes(4).toString('hex');
}

export const environmentRoutes = new Hono<Pages>()
  .get('/environments', async (context) => {
    const { viewer } = context.var;
    const all = context.req.query('all') === 'true';
    const { environments } = await viewer.get<{ environments: EnvironmentView[] }>('/v1/environments', {
      all,
      limit: MAX_ROWS,
    });
    const headings = [
      'Environment',
      'State',
      'Last used',
      'Expires',
      ...(viewer.has('runtime') ? ['Actions'] : []),
    ];
    const list =
      environments.length > 0
        ? table(
            headings,
            environments.map((one) => rowOf(viewer, one)),
          )
        : empty('No environments', html`Make one with <code>writ env create</code>.`);
    return page(
      context,
      { title: 'Environments', tab: 'Environments' },
      html`<div class="title"><h1>Environments</h1>
        <a href="${viewer.href(PATH, { all: all ? undefined : true })}">${all ? 'Hide' : 'Show'} those that have ended</a></div>`,
      live(
        'environments',
        html`<div class="card">${list}</div>`,
        environments.length === MAX_ROWS &&
          notice('warn', html`These are the newest ${MAX_ROWS}. <code>writ env ls</code> lists more.`),
      ),
    );
  })
  .get('/environments/:id/:change{pause|destroy}', async (context) => {
    const { viewer } = context.var;
    const { id, change } = context.req.param() as { id: string; change: Change };
    const environment = await viewer.get<EnvironmentView>(path`/v1/environments/${id}`);
    const { state, activeAt, background = [] } = environment;
    const operationId = await operationIdFor(viewer, idPrefixOf(environment, change));
    return confirmationPage(
      context,
      {
        verb: VERBS[change],
        name: id,
        tab: 'Environments',
        action: changePath(id, change),
        back: PATH,
        isDangerous: change === 'destroy',
      },
      facts([
        ['State', badge(state, TONES[state])],
        ['Last used', time(activeAt)],
        ['In the background', background.length > 0 && countOf(background.length, 'command')],
      ]),
      html`<p>${consequenceOf(environment, change)}</p><input type="hidden" name="operationId" value="${operationId}">`,
    );
  })
  .post('/environments/:id/:change{pause|destroy}', async (context) => {
    const { viewer } = context.var;
    const { id, change } = context.req.param() as { id: string; change: Change };
    const { operationId } = await fieldsOf(context);
    const environment = await viewer.get<EnvironmentView>(path`/v1/environments/${id}`);
    if (!operationId?.startsWith(idPrefixOf(environment, change)))
      throw new WritError(
        'environment_unavailable',
        `The name ${id} now belongs to another environment, so nothing was done. Look at the list again.`,
      );
    const request = {
      operationId,
      actionType: 'environment',
      actionPayload: { op: change },
      environment: { id },
    };
    const answer = await viewer.post<{ ticket: string } | { approvalId: string }>('/v1/tickets', request);
    if ('approvalId' in answer)
      return page(
        context,
        { title: 'An approval is needed', tab: 'Environments', status: 202 },
        html`<h1>An approval is needed</h1>`,
        notice(
          'warn',
          html`Nothing was done yet. Once <a href="${viewer.href(path`/console/approvals/${answer.approvalId}`)}">the request</a> is approved, choose ${VERBS[change]} again.`,
        ),
      );
    const ticketed = { ...request, authorizationTicket: answer.ticket };
    const { status } = await viewer.post<Observation>('/v1/operations', ticketed, { wait: '10s' });
    // The operation's page says why a change has failed, or what it still waits for.
    return context.redirect(viewer.href(status === 'completed' ? PATH : operationPath(operationId)), 303);
  });
