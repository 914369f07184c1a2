import { readFileSync } from 'node:fs';
import { html, raw } from 'hono/html';
import ms from 'ms';
import { statuses } from '../../shared/observation.js';
import type { Concern, Figures, Report } from '../../shared/report.js';
import { countOf } from '../../shared/text.js';
import { lineChart, type Markup, stackedBars } from './charts.js';

const NONE = '–';
const DAY_MS = 86_400_000;

const formatCount = (value: number): string => value.toLocaleString('en');
const percent = (share?: number): string =>
  share === undefined ? NONE : `${Number((100 * share).toFixed(1))}%`;
const formatDuration = (durationMs?: number): string => {
  if (durationMs === undefined) return NONE;
  return durationMs < 1000 ? `${Math.round(durationMs)} ms` : `${Number((durationMs / 1000).toFixed(1))} s`;
};
const minuteOf = (time: string): string => time.slice(0, 16).replace('T', ' ');
const money = (amount: number | undefined, currency: string): string => {
  if (amount === undefined) return NONE;
  const digits =
    amount < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `${amount.toLocaleString('en', digits)} ${currency}`;
};
const ageOf = ({ since }: Concern, { madeAt }: Report): string =>
  ms(Math.max(1000, Date.parse(madeAt) - Date.parse(since)), { long: true });

function table(title: string, kind: string, heads: string[], rows: (string | Markup)[][], more = 0): Markup {
  const body = html`<table class="${kind}"><thead><tr>${heads.map((head) => html`<th>${head}</th>`)}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</tbody></table>`;
  return html`<section><h2>${title}</h2>${rows.length > 0 ? body : html`<p class="none">None.</p>`}${more > 0 ? html`<p class="none">And ${formatCount(more)} more.</p>` : ''}</section>`;
}

function headlines(report: Report): Markup[] {
  const {
    total,
    concerns: { unknown, unsaved, residual },
    straySandboxes = 0,
    currency,
  } = report;
  const { verified = 0, completed = 0 } = total.statuses;
  const residualCount = residual.count + straySandboxes;
  const timed = ({ p95, count }: NonNullable<Figures['readyMs']>): string =>
    `median of ${formatCount(count)}; p95 ${formatDuration(p95)}`;
  const cards: [name: string, figure: string, remark: string, isBad?: boolean][] = [
    [
      'Verified rate',
      percent(total.verifiedRate),
      `${formatCount(verified)} verified; ${formatCount(completed)} completed with no evidence`,
    ],
    [
      'Unknown now',
      formatCount(unknown.count),
      unknown.oldest[0] ? `the oldest for ${ageOf(unknown.oldest[0], report)}` : 'no outcome is in doubt',
      unknown.count > 0,
    ],
    [
      'Time to ready',
      formatDuration(total.readyMs?.p50),
      total.readyMs ? timed(total.readyMs) : 'no sandbox was made',
    ],
    [
      'Cancel latency',
      formatDuration(total.cancelMs?.p50),
      total.cancelMs ? timed(total.cancelMs) : 'nothing was cancelled',
    ],
    [
      'Residual resources',
      formatCount(residualCount),
      `and ${countOf(unsaved.count, 'operation')} still to be saved`,
      residualCount > 0,
    ],
    [
      'Cost per verified success',
      money(total.costPerVerified, currency),
      total.cost === undefined
        ? 'needs operations, and prices in writ.yaml'
        : `${money(total.cost, currency)} in all`,
    ],
  ];
  return cards.map(
    ([name, figure, remark, isBad]) =>
      html`<div class="card ${isBad ? 'bad' : ''}"><dt>${name}</dt><dd><b>${figure}</b>${remark}</dd></div>`,
  );
}

function charts({ buckets, bucketMs, total }: Report): Markup[] {
  const labels = buckets.map(({ at }) => (bucketMs >= DAY_MS ? at.slice(0, 10) : minuteOf(at).slice(5)));
  const percentileChart = (title: string, name: 'readyMs' | 'cancelMs'): Markup =>
    lineChart({
      title,
      labels,
      format: formatDuration,
      series: (['p50', 'p95'] as const).map((rank) => ({
        name: rank,
        cssClass: rank,
        values: buckets.map((one) => one[name]?.[rank]),
      })),
    });
  return [
    stackedBars({
      title: `Operations in each ${ms(bucketMs, { long: true }).replace(/^1 /, '')}`,
      labels,
      format: formatCount,
      series: statuses
        .filter((name) => total.statuses[name])
        .map((name) => ({ name, cssClass: name, values: buckets.map((one) => one.statuses[name]) })),
    }),
    lineChart({
      title: 'Verified rate',
      labels,
      format: percent,
      top: 1,
      series: [{ name: 'verified', cssClass: 'verified', values: buckets.map((one) => one.verifiedRate) }],
    }),
    percentileChart('Time to ready', 'readyMs'),
    percentileChart('Cancel latency', 'cancelMs'),
  ];
}

function breakdown(by: string, groups: Report['tenants'], { currency }: Report): Markup {
  const heads = [
    by,
    'Operations',
    'Verified rate',
    'Failed',
    'Unknown',
    'Ready, p95',
    'Cancel, p95',
    'Cost per verified',
  ];
  const rows = groups.map((group) => [
    group.name,
    formatCount(group.operations),
    percent(group.verifiedRate),
    formatCount(group.statuses.failed ?? 0),
    formatCount(group.statuses.unknown ?? 0),
    formatDuration(group.readyMs?.p95),
    formatDuration(group.cancelMs?.p95),
    money(group.costPerVerified, currency),
  ]);
  return table(`By ${by.toLowerCase()}`, 'figures', heads, rows);
}

function concernTable(title: string, kind: Concern['kind'], report: Report): Markup {
  const { count, oldest } = report.concerns[kind];
  const rows = oldest.map((one) => [one.id, one.tenant, one.risk ?? NONE, ageOf(one, report), one.detail]);
  if (kind === 'residual' && report.straySandboxes)
    rows.push([
      NONE,
      NONE,
      NONE,
      NONE,
      `Sandboxes that the ledger does not know: ${report.straySandboxes}. \`writ sweep\` names them.`,
    ]);
  return table(title, 'concerns', ['Id', 'Tenant', 'Risk', 'Age', 'Why'], rows, count - oldest.length);
}

/** Renders the report as one self-contained HTML page, with no scripts. All text is escaped. */
export function pageOf(report: Report): Markup {
  const {
    window: { since, until, tenant, risk },
    total,
    blockedHosts,
  } = report;
  const most = blockedHosts[0]?.requests;
  const blocked = blockedHosts.map(({ host, requests }) => [
    host,
    formatCount(requests),
    html`<progress max="${most}" value="${requests}"></progress>`,
  ]);
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Writ report</title><style>${raw(readFileSync(new URL('./page.css', import.meta.url), 'utf8'))}</style></head>
<body><header><h1>Writ report</h1>
<p>${formatCount(total.operations)} ${total.operations === 1 ? 'operation' : 'operations'} of ${tenant ? `tenant ${tenant}` : 'every tenant'}${risk ? `, of ${risk} risk` : ''}, from ${minuteOf(since)} to ${minuteOf(until)} UTC</p></header>
<main><dl>${headlines(report)}</dl><div class="charts">${charts(report)}</div>
${breakdown('Tenant', report.tenants, report)}${breakdown('Risk', report.risks, report)}
${concernTable('Unknown now', 'unknown', report)}${concernTable('Not saved yet', 'unsaved', report)}${concernTable('Residual resources', 'residual', report)}
${table('Blocked hosts', 'blocked', ['Host', 'Requests', 'Against the most'], blocked)}</main>
<footer>The verified rate is of operations that started and are no longer running. The cost includes those that failed.
What is unknown, not saved or residual is as of ${minuteOf(report.madeAt)} UTC, whenever it began.</footer></body></html>
`;
}
