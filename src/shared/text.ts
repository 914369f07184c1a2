/** Marks where the middle of a text was left out. */
export const CUT_MARK = '\n[… cut …]\n';

/** Keeps the head and the tail of a text that has more than `length` characters. */
export function shorten(text: string, length: number, mark = '…'): string {
  if (text.length <= length + mark.length) return text;
  const half = Math.floor(length / 2);
  const head = text.slice(0, half).replace(/[\ud800-\udbff]$/, '');
  const tail = text.slice(text.length - half).replace(/^[\udc00-\udfff]/, '');
  return head + mark + tail;
}

export function oneLine(text: string, length: number): string {
  return shorten(text, length)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim();
}

export function formatSeconds(durationMs: number): string {
  return `${(durationMs / 1000).toFixed(durationMs < 1000 ? 2 : 1)} s`;
}

export function formatBytes(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

/** Decodes base64 without Buffer, because the SDK also runs outside Node. */
export const bytesOfBase64 = (text: string): Uint8Array =>
  Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
