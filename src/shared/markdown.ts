import { revealHidden } from './hidden-characters.js';
import { shorten } from './text.js';

const encoder = new TextEncoder();

function quote(text: string): string {
  const line = revealHidden(text).replace(/\r?\n/g, ' ↵ ').replace(/\s+/g, ' ').trim() || '(empty)';
  // The fence is longer than any run of backticks in the text, so that the text cannot end its own quotation.
  const longest = Math.max(0, ...(line.match(/`+/g) ?? []).map((run) => run.length));
  const [fence, padding] = ['`'.repeat(longest + 1), longest > 0 ? ' ' : ''];
  return fence + padding + line + padding + fence;
}

/**
 * Untrusted text as one line of inline code in Markdown. The middle of a long text is cut. Backslash escapes would
 * not do: renderers disagree on which characters take one, and some turn a bare URL into a link. Put words before the
 * result, because three backticks at the start of a line can open a block.
 */
export function code(text: string, maxBytes = 240): string {
  for (let length = maxBytes; ; length = Math.floor(length * 0.8)) {
    const quoted = quote(shorten(text, length));
    if (length === 0 || encoder.encode(quoted).length <= maxBytes) return quoted;
  }
}
