import ms from 'ms';
import { WritError } from './errors.js';

/** Parses "30s", "5m" and the like into milliseconds. A bare number is refused, since its unit is unclear. */
export function parseDuration(text: string, what: string): number {
  const durationMs = /^\d[\d.]* *[a-z]+$|^0$/i.test(text) ? ms(text as ms.StringValue) : undefined;
  if (durationMs === undefined) {
    throw new WritError(
      'invalid_request',
      `${what}: "${text}" is not a duration. Give a number and a unit, such as 500ms, 30s or 5m.`,
    );
  }
  return Math.round(durationMs);
}
