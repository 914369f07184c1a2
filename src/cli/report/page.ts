import { readFileSync } from 'node:fs';
import { html, raw } from 'hono/html';
import type { Concern, Report } from '../../shared/report.js';
import type { Markup } from '../../shared/report-markup/charts.js';
import {
  ageOf,
  formatCount,
  formatDuration,
  minuteOf,
  money,
  NONE,
  percent,
} from '../../shared/report-markup/format.js';
import { OVERVIEW_STYLES, overviewOf } from '../../shared/report-markup/overview.js';

const STYLES = [new URL('./page.css', import.meta.url), OVERVIEW_STYLES];

function table(title: string, kind: string, heads: string[], rows: (string | Markup)[][], more = 0): Markup {
  const body = html`<table class="${kind}"><thead><tr>${heads.map((head) => html`<th>${head}</th>`)}</tr></thead>
<tbody>${rows.map((row) => html`<tr>${row.map((cell) => html`<td>${cell}</td>`)}</tr>`)}</tbody></table>`;
  return html`<section><h2>${title}</h2>${rows.length > 0 ? body : html`<p class="none">None.</p>`}${more > 0 ? html`<p class="none">And ${formatCount(more)} more.</p>` : ''}</section>`;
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
<title>Writ report</title><style>${raw(STYLES.map((url) => readFileSync(url, 'utf8')).join(''))}</style></head>
<body><header><h1>Writ report</h1>
<p>${formatCount(total.operations)} ${total.operations === 1 ? 'operation' : 'operations'} of ${tenant ? `tenant ${tenant}` : 'every tenant'}${risk ? `, of ${risk} risk` : ''}, from ${minuteOf(since)} to ${minuteOf(until)} UTC</p></header>
<main>${overviewOf(report)}
${breakdown('Tenant', report.tenants, report)}${breakdown('Risk', report.risks, report)}
${concernTable('Unknown now', 'unknown', report)}${concernTable('Not saved yet', 'unsaved', report)}${concernTable('Residual resources', 'residual', report)}
${table('Blocked hosts', 'blocked', ['Host', 'Requests', 'Against the most'], blocked)}</main>
<footer>The verified rate is of operations that started and are no longer running. The cost includes those that failed.
What is unknown, not saved or residual is as of ${minuteOf(report.madeAt)} UTC, whenever it began.</footer></body></html>
`;
}
