import { parseDuration } from '../shared/duration.js';

/** Parses a date, or a duration that counts back from now, into an ISO time. */
export function parseTime(text: string, what: string): string {
  const time = /^\d{4}-\d\d-\d\d/.test(text) ? Date.parse(text) : Number.NaN;
  return new Date(
    Number.isNaN(time) ? Math.max(0, Date.now() - parseDuration(text, what)) : time,
  ).toISOString();
}
