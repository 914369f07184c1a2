import { isSafeNumber, parse } from 'lossless-json';
import { findFlaw, type Json, mapStrings } from '../json.js';
import type { KnownSecrets } from '../secrets/known-secrets.js';

type Masking = { known: KnownSecrets };

/**
 * Parses JSON and masks its secrets. Returns undefined for text that is not JSON, or nests too deep. A number
 * that JavaScript would round stays a string, so that an id never turns into a different id.
 */
export function parseExactly(text: string, { known }: Masking): Json | undefined {
  try {
    const value = parse(text, null, (digits) => (isSafeNumber(digits) ? Number(digits) : digits)) as Json;
    // Mask again after parsing: a JSON escape may have hidden a secret in the raw text.
    return findFlaw(value) ? undefined : mapStrings(value, (part) => known.maskText(part));
  } catch {
    return undefined;
  }
}

/** An HTTP answer's whole body: parsed if it is JSON, and otherwise as text. */
export function parseBody(text: string, type: string | undefined, context: Masking): Json {
  const isJson = type !== undefined && /^[^;]*[/+]json\s*(;|$)/i.test(type);
  const parsed = isJson ? parseExactly(text.replace(/^\ufeff/, ''), context) : undefined;
  return parsed === undefined ? text : parsed;
}
