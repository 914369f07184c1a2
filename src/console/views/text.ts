import { html } from 'hono/html';
import { nameRun, revealHidden, splitAtHidden } from '../../shared/hidden-characters.js';
import { shorten } from '../../shared/text.js';

export type Html = ReturnType<typeof html>;
/** What a template can hold. A string is escaped, and `false` and `undefined` show nothing. */
export type Content = Html | string | number | false | undefined | Content[];

const MAX_MARKS = 500;
const PREVIEW_LENGTH = 1200;
const PREVIEW_LINES = 24;
const WHOLE_LENGTH = 100_000;

/** Untrusted text for a place that takes no markup, such as a title. */
export const plain = revealHidden;

function marked(value: string): Content {
  const parts = splitAtHidden(value);
  if (parts.length > 2 * MAX_MARKS) return plain(value);
  return parts.map((part, index) =>
    index % 2 ? html`<mark class="hidden-character">${nameRun(part)}</mark>` : part,
  );
}

/**
 * Untrusted text on one line, for a link, a heading or a table cell. The middle of a long value is cut, so show
 * the value with `text` or `block` somewhere too.
 */
export function line(value: string, length = 160): Html {
  return html`<bdi>${marked(shorten(value, length))}</bdi>`;
}

/** Shows the start of a long value, and the whole of it on request. */
function bounded(value: string, wrap: (content: Content) => Html, wholeUrl?: string): Html {
  const preview = value.slice(0, PREVIEW_LENGTH).split('\n', PREVIEW_LINES).join('\n');
  if (preview.length >= value.trimEnd().length && value.length <= PREVIEW_LENGTH) return wrap(marked(value));
  const count = value.length.toLocaleString('en');
  const isWhole = value.length <= WHOLE_LENGTH;
  const rest = wholeUrl ? html`<a href="${wholeUrl}">Download the whole value</a>` : 'The JSON has the rest';
  return html`<div class="long">${wrap([marked(preview), '…'])}<details>
    <summary>${isWhole ? `Show all ${count} characters` : `Show more of ${count} characters`}</summary>
    ${wrap(marked(value.slice(0, WHOLE_LENGTH)))}
    ${!isWhole && html`<p class="notice warn">This is only the start. ${rest}.</p>`}
  </details></div>`;
}

/** Untrusted prose of any length. Not for use inside a link or a paragraph. */
export function text(value: string, wholeUrl?: string): Html {
  return bounded(value, (content) => html`<bdi class="text">${content}</bdi>`, wholeUrl);
}

/** Untrusted code or output, in a fixed-width font. */
export function block(value: string, wholeUrl?: string): Html {
  // A parser drops a line break that comes right after <pre>, but not after <code>.
  return bounded(value, (content) => html`<pre><code>${content}</code></pre>`, wholeUrl);
}

export function json(value: unknown, wholeUrl?: string): Html {
  return block(JSON.stringify(value, null, 2) ?? '', wholeUrl);
}
