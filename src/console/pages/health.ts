import { Hono } from 'hono';
import { html } from 'hono/html';
import { parseDuration } from '../../shared/duration.js';
import type { HostListing, QueueListing } from '../../shared/placement.js';
import type { Report } from '../../shared/report.js';
import { formatCount } from '../../shared/report-markup/format.js';
import { overviewOf } from '../../shared/report-markup/overview.js';
import type { Pages, Viewer } from '../viewer.js';
import { page } from '../views/layout.js';
import { operationPath } from '../views/operation-link.js';
import { badge, live, section, table, time } from '../views/parts.js';
import { type Content, type Html, line } from '../views/text.js';

const PATH = '/console/health';
const WINDOWS = { '1h': 'Hour', '24h': 'Day', '7d': 'Week' };
const PAGE = { title: 'Health', tab: 'Health' } as const;

function hostRow({
  name,
  state,
  isDraining,
  isLowOnDisk,
  offers,
  running,
  slots,
  environments,
  seenAt,
}: HostListing): Content[] {
  const providers = offers.flatMap(({ provider, isolation }) => (isolation ? [provider] : []));
  return [
    line(name, 60),
    html`${badge(state, state === 'up' ? 'good' : 'bad')} ${isDraining && badge('draining', 'warn')} ${isLowOnDisk && badge('low on disk', 'warn')}
      ${state !== 'up' && html`<div class="muted">last seen ${time(seenAt)}</div>`}`,
    `${running} of ${slots}`,
    environments,
    providers.join(', ') || (offers.length > 0 ? 'none that works' : 'not reported'),
  ];
}

/** Hosts serve every tenant, so only the owner sees them, and other tenants' queues. */
async function currentLoadView(viewer: Viewer): Promise<Html> {
  const isOwner = viewer.has('owner');
  const { queues } = await viewer.get<{ queues: QueueListing[] }>('/v1/queues', { allTenants: isOwner });
  const { hosts } = isOwner ? await viewer.get<{ hosts: HostListing[] }>('/v1/hosts') : {};
  const queueRows = queues.map(({ tenant, running, queued, quota, waitingSince }) => [
    line(tenant, 60),
    `${formatCount(running)} of ${formatCount(quota.running)}`,
    `${formatCount(queued)} of ${formatCount(quota.queued)}`,
    waitingSince ? time(waitingSince) : '–',
  ]);
  return live(
    'load',
    hosts &&
      section(
        'Hosts',
        hosts.length > 0
          ? table(['Host', 'State', 'Running', 'Environments', 'Sandboxes'], hosts.map(hostRow))
          : html`<p class="muted">No host has started, so nothing can run.</p>`,
      ),
    section('Queues', table(['Tenant', 'Running', 'Queued', 'Oldest queued'], queueRows)),
  );
}

function concernSection(viewer: Viewer, { concerns }: Report): Content {
  const labels = { unknown: 'unknown', unsaved: 'not saved', residual: 'not cleaned up' };
  const groups = Object.values(concerns);
  const rows = groups
    .flatMap(({ oldest }) => oldest)
    .map(({ kind, id, risk, since, detail }) => [
      // Only an operation has a risk. Any other concern is about an environment.
      html`<a href="${viewer.href(risk ? operationPath(id) : '/console/environments')}">${line(id, 60)}</a>`,
      badge(labels[kind], 'warn'),
      time(since),
      line(detail),
    ]);
  const more = groups.reduce((sum, { count }) => sum + count, 0) - rows.length;
  return (
    rows.length > 0 &&
    section(
      'Needs attention',
      table(['Id', 'Problem', 'Since', 'Why'], rows),
      more > 0 && html`<p class="muted">And ${formatCount(more)} more.</p>`,
    )
  );
}

export const healthRoutes = new Hono<Pages>()
  .get('/health', async (context) => {
    const { viewer } = context.var;
    const window = Object.keys(WINDOWS).find((one) => one === context.req.query('window')) ?? '24h';
    const since = new Date(Date.now() - parseDuration(window, 'window')).toISOString();
    const report = await viewer.get<Report>('/v1/report', { since });
    const choices = Object.entries(WINDOWS).map(
      ([value, label]) =>
        html`<a class="button" href="${viewer.href(PATH, { window: value })}" aria-current="${String(value === window)}">${label}</a>`,
    );
    const blocked = report.blockedHosts.map(({ host, requests }) => [line(host), formatCount(requests)]);
    return page(
      context,
      // The report reads every operation in its window, so only hosts and queues update by themselves.
      { ...PAGE, liveUrl: viewer.href(`${PATH}/load`) },
      html`<h1>Health</h1>`,
      await currentLoadView(viewer),
      concernSection(viewer, report),
      html`<div class="title">
        <div><h2>Report</h2><p class="muted">Tenant ${line(viewer.tenant)}, as of ${time(report.madeAt)}. The charts are in UTC.</p></div>
        <nav class="row" aria-label="Period of the report">${choices}</nav>
      </div>`,
      overviewOf(report),
      blocked.length > 0 && section('Blocked hosts', table(['Host', 'Requests'], blocked)),
    );
  })
  .get('/health/load', async (context) =>
    page(context, PAGE, html`<h1>Health</h1>`, await currentLoadView(context.var.viewer)),
  );
