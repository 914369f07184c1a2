import { WritError } from '../../shared/errors.js';

// What `edit` and `patch` share. No message quotes the file, which may hold a secret.

const MAX_LISTED = 5;

export const refusal = (path: string, why: string): WritError =>
  new WritError('patch_rejected', `${path} was not changed: ${why}.`);

/** CRLF for a text in which every line ends so, and otherwise LF. */
export const lineEndOf = (text: string): string =>
  text.includes('\r\n') && !/(?<!\r)\n/.test(text) ? '\r\n' : '\n';

export function listOfLines(numbers: number[]): string {
  const lines = [...new Set(numbers)];
  const more = lines.length > MAX_LISTED ? ' and more' : '';
  return `line${lines.length > 1 ? 's' : ''} ${lines.slice(0, MAX_LISTED).join(', ')}${more}`;
}
