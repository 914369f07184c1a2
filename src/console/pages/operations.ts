import { Hono } from 'hono';
import { html } from 'hono/html';
import { actionTypes } from '../../channels/actions.js';
import { hasCode } from '../../shared/errors.js';
import { type Observation, statuses } from '../../shared/observation.js';
import type { FoundOperation, OperationPage } from '../../shared/record.js';
import { type Pages, path, type Viewer } from '../viewer.js';
import { page } from '../views/layout.js';
import { linkToOperation } from '../views/operation-link.js';
import { badge, empty, live, notice, table, time } from '../views/parts.js';
import { type Content, type Html, line } from '../views/text.js';

const PATH = '/console/operations';
const PAGE_SIZE = 50;
const FIELDS = ['q', 'status', 'actionType', 'target', 'subject', 'since', 'until'] as const;
type Filter = Partial<Record<(typeof FIELDS)[number], string>>;

/** A `datetime-local` field sends minutes and no time zone. The form labels its times as UTC. */
const asUtc = (value?: string): string | undefined => value?.replace(/T\d\d:\d\d$/, '$&:00Z');

function searchForm(viewer: Viewer, filter: Filter): Html {
  const field = (name: keyof Filter, label: string, control: Html): Html =>
    html`<div><label for="${name}">${label}</label>${control}</div>`;
  const input = (name: keyof Filter, label: string, type = 'text'): Html =>
    field(
      name,
      label,
      html`<input id="${name}" name="${name}" type="${type}" value="${filter[name]}" autocapitalize="off">`,
    );
  const select = (name: keyof Filter, label: string, choices: readonly string[]): Html => {
    const options = choices.map((one) => html`<option ${one === filter[name] && 'selected'}>${one}</option>`);
    return field(
      name,
      label,
      html`<select id="${name}" name="${name}"><option value="">Any</option>${options}</select>`,
    );
  };
  const { q, ...others } = filter;
  const isFiltered = Object.keys(others).length > 0;
  return html`<form class="card" role="search" action="${PATH}">
    ${viewer.tenant !== viewer.caller.tenant && html`<input type="hidden" name="tenant" value="${viewer.tenant}">`}
    <div class="search">
      <input type="search" name="q" value="${q}" maxlength="200" aria-label="Search operations" placeholder="Id, summary or capability" autocapitalize="off">
      <button class="primary">Search</button>
    </div>
    <details ${isFiltered && 'open'}><summary>Filters</summary><div class="filters">
      ${select('status', 'Status', statuses)}
      ${select('actionType', 'Action type', [...actionTypes, 'capability'].sort())}
      ${input('target', 'Target')}
      ${input('subject', 'Subject')}
      ${input('since', 'From (UTC)', 'datetime-local')}
      ${input('until', 'Before (UTC)', 'datetime-local')}
    </div></details>
    ${(q || isFiltered) && html`<p><a href="${viewer.href(PATH)}">Clear the search</a></p>`}
  </form>`;
}

function rowOf(viewer: Viewer, one: FoundOperation): Content[] {
  const targets = one.targets.filter((target) => target !== 'sandbox').join(', ');
  return [
    html`${linkToOperation(viewer, one.operationId)}<div class="muted">${line(one.summary, 110)}</div>`,
    html`${badge(one.status)} ${one.undoneBy && badge('undone')}`,
    html`${line(one.capability ?? one.actionType, 40)}<div class="muted">${line(targets, 60)}</div>`,
    html`${line(one.subject, 40)}${one.onBehalfOf && html`<div class="muted">for ${line(one.onBehalfOf, 40)}</div>`}`,
    time(one.createdAt),
  ];
}

function results(
  viewer: Viewer,
  filter: Filter,
  { operations, next, searchedBackTo }: OperationPage,
  cursor?: string,
): Html {
  const nothing =
    cursor || Object.keys(filter).length > 0
      ? empty(searchedBackTo ? 'No match so far' : `No ${cursor ? 'older ' : ''}operation matches`)
      : empty('No operations yet', html`Try <code>writ run -- echo hello</code>.`);
  const rows = operations.map((one) => rowOf(viewer, one));
  const older = searchedBackTo ? 'Search older operations' : 'Older';
  return html`<section class="card" aria-label="Results">
    ${rows.length > 0 ? table(['Operation', 'Status', 'Action', 'Subject', 'Created'], rows) : nothing}
    ${searchedBackTo && notice('warn', html`The search stopped at an operation created ${time(searchedBackTo)}. Older ones may match too.`)}
    ${
      (cursor || next) &&
      html`<nav class="row" aria-label="Pages">
        ${cursor && html`<a class="button" href="${viewer.href(PATH, filter)}">Newest</a>`}
        ${next && html`<a class="button" href="${viewer.href(PATH, { ...filter, cursor: next })}">${older}</a>`}
      </nav>`
    }
  </section>`;
}

/** Finds an operation by its whole id, however old it is, and also by the id of a duplicate request. */
async function exactMatch(viewer: Viewer, id: string, { operations }: OperationPage): Promise<Content> {
  if (/\s|^\.+$/.test(id) || operations.some(({ operationId }) => operationId === id)) return undefined;
  try {
    const { operationId, status } = await viewer.get<Observation>(path`/v1/operations/${id}`);
    return notice(
      'busy',
      html`This is the id of ${linkToOperation(viewer, operationId)}, which is ${status}.`,
    );
  } catch (error) {
    if (hasCode(error, 'not_found')) return undefined;
    throw error;
  }
}

export const operationListRoutes = new Hono<Pages>().get('/operations', async (context) => {
  const { viewer } = context.var;
  const given = FIELDS.map((name) => [name, context.req.query(name)?.trim()]);
  const filter: Filter = Object.fromEntries(given.filter(([, value]) => value));
  const cursor = context.req.query('cursor');
  const times = { since: asUtc(filter.since), until: asUtc(filter.until) };
  const found = await viewer.get<OperationPage>('/v1/operations', {
    ...filter,
    ...times,
    cursor,
    limit: PAGE_SIZE,
  });
  const list = results(viewer, filter, found, cursor);
  // Any other search may read thousands of operations, which is too much to repeat every few seconds.
  const isLive = !cursor && Object.keys(filter).every((name) => name === 'status');
  return page(
    context,
    { title: 'Operations', tab: 'Operations' },
    html`<h1>Operations</h1>`,
    searchForm(viewer, filter),
    filter.q && (await exactMatch(viewer, filter.q, found)),
    isLive ? live('operations', list) : list,
  );
});
