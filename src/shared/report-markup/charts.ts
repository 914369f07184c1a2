import { html } from 'hono/html';

export type Markup = ReturnType<typeof html>;

interface Series {
  name: string;
  /** The series' CSS class. */
  cssClass: string;
  values: (number | undefined)[];
}

export interface Chart {
  title: string;
  /** The x-axis labels, one for each value of a series. */
  labels: string[];
  series: Series[];
  format(value: number): string;
  /** The top of the y-axis. Defaults to a round number above the highest value. */
  top?: number;
}

const WIDTH = 560;
const HEIGHT = 210;
// The edges of the plot, which leave room for the axes' labels.
const LEFT = 62;
const TOP = 10;
const BOTTOM = 186;
const LABELS = 4;

/** Rounds up to a number whose half is also round, for the middle grid line. */
function roundAbove(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit >= value) ?? 10);
}

function frame(
  { title, labels, series, format, top: given }: Chart,
  highest: number | undefined,
  draw: (x: (at: number) => number, y: (value: number) => number, step: number) => Markup[],
): Markup {
  if (highest === undefined)
    return html`<figure><figcaption>${title}</figcaption><p class="none">Nothing to show in this window.</p></figure>`;
  const top = given ?? roundAbove(highest);
  const step = (WIDTH - LEFT) / labels.length;
  const x = (at: number): number => Math.round(10 * (LEFT + step * (at + 0.5))) / 10;
  const y = (value: number): number => Math.round(10 * (BOTTOM - ((BOTTOM - TOP) * value) / top)) / 10;
  const grid = [0, top / 2, top].map(
    (value) =>
      html`<line x1="${LEFT}" x2="${WIDTH}" y1="${y(value)}" y2="${y(value)}"/><text x="${LEFT - 8}" y="${y(value) + 4}" text-anchor="end">${format(value)}</text>`,
  );
  const every = Math.ceil(labels.length / LABELS);
  const axis = labels.map((label, at) =>
    at % every === 0 && x(at) < WIDTH - 90
      ? html`<text x="${x(at) - step / 2}" y="${HEIGHT - 6}">${label}</text>`
      : '',
  );
  const legend =
    series.length > 1
      ? series.map(({ name, cssClass }) => html`<span class="key ${cssClass}">${name}</span>`)
      : [];
  return html`<figure><figcaption>${title}</figcaption>
<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${title}">${grid}${axis}${draw(x, y, step)}</svg>
<p>${legend}</p></figure>`;
}

export function stackedBars(chart: Chart): Markup {
  const { labels, series, format } = chart;
  const heightAt = (at: number, count: number): number =>
    series.slice(0, count).reduce((sum, { values }) => sum + (values[at] ?? 0), 0);
  const highest = Math.max(0, ...labels.map((_, at) => heightAt(at, series.length)));
  return frame(chart, highest || undefined, (x, y, step) =>
    series.flatMap(({ name, cssClass, values }, layer) =>
      values.flatMap((value, at) => {
        const foot = y(heightAt(at, layer));
        const head = y(heightAt(at, layer + 1));
        return value
          ? [
              html`<rect class="${cssClass}" x="${x(at) - 0.4 * step}" width="${0.8 * step}" y="${head}" height="${foot - head}"><title>${labels[at]}: ${format(value)} ${name}</title></rect>`,
            ]
          : [];
      }),
    ),
  );
}

/** Draws a line chart. An undefined value leaves a gap in its line. */
export function lineChart(chart: Chart): Markup {
  const { labels, series, format } = chart;
  const all = series.flatMap(({ values }) => values.filter((value) => value !== undefined));
  return frame(chart, all.length > 0 ? Math.max(...all) : undefined, (x, y) =>
    series.map(({ name, cssClass, values }) => {
      const path = values.map((value, at) =>
        value === undefined ? '' : `${values[at - 1] === undefined ? 'M' : 'L'}${x(at)} ${y(value)}`,
      );
      const dots = values.map((value, at) =>
        value === undefined
          ? ''
          : html`<circle cx="${x(at)}" cy="${y(value)}" r="3"><title>${labels[at]}: ${name} ${format(value)}</title></circle>`,
      );
      return html`<g class="${cssClass}"><path d="${path.join('')}"/>${dots}</g>`;
    }),
  );
}
