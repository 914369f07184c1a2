import { html } from 'hono/html';
import ms from 'ms';
import { statuses } from '../observation.js';
import type { Figures, Report } from '../report.js';
import { countOf } from '../text.js';
import { lineChart, type Markup, stackedBars } from './charts.js';
import { ageOf, formatCount, formatDuration, minuteOf, money, percent } from './format.js';

const DAY_MS = 86_400_000;

/** The styles of `overviewOf`. They need the page to define --ink, --soft, --rule and --card. */
export const OVERVIEW_STYLES = new URL('./overview.css', import.meta.url);

/** The headline figures and the charts, for `writ report` and the console. There is no inline style or script. */
export function overviewOf(report: Report): Markup {
  return html`<dl class="headlines">${headlines(report)}</dl><div class="charts">${charts(report)}</div>`;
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
      html`<div class="${isBad ? 'bad' : ''}"><dt>${name}</dt><dd><b>${figure}</b>${remark}</dd></div>`,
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
