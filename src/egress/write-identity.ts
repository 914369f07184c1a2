import { parse as parseQuery } from 'node:querystring';
import { isSafeNumber, parse } from 'lossless-json';
import { fingerprintOf, sha256 } from '../shared/fingerprint.js';
import type { WriteIdentity } from '../stores/ledger/operations/writes.js';

interface HttpWrite {
  /** The target's name, if the URL belongs to a target. */
  name?: string;
  method: string;
  url: URL;
  /** The Content-Type. */
  type?: string;
  /** Absent if the body was not read to its end. */
  body?: Buffer;
}

/**
 * Hashes a write's endpoint and body, for detecting repeats. JSON and forms are parsed first, so that
 * `{"a":1,"b":2}` from an `http` action matches `{"b": 2, "a": 1}` from curl.
 */
export function writeIdentityOf({ name, method, url, type, body }: HttpWrite): WriteIdentity {
  const target = name ?? url.origin;
  return {
    target,
    endpoint: fingerprintOf({ target, method, path: url.pathname, query: hashOfForm(url.search.slice(1)) }),
    body: body && hashOfBody(body, type),
  };
}

/** Decodes each byte as one character, so that two different values that are not UTF-8 get different hashes. */
function hashOfForm(query: string): string {
  const decodeBytes = (part: string): string =>
    part.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
  return fingerprintOf({
    form: parseQuery(query, '&', '=', { decodeURIComponent: decodeBytes, maxKeys: 0 }),
  });
}

function hashOfBody(body: Buffer, type = 'application/octet-stream'): string {
  // Try JSON whatever the type says, since `curl -d` labels every body as a form.
  const json = hashOfJson(body);
  if (json) return json;
  if (/^application\/x-www-form-urlencoded/i.test(type)) return hashOfForm(body.toString('latin1'));
  // A client generates a new boundary for each try, so the hash leaves the boundary out.
  const boundary = /^multipart\/.*;\s*boundary="?([^";]+)/i.exec(type)?.[1];
  return sha256(boundary ? Buffer.from(body.toString('latin1').replaceAll(boundary, ''), 'latin1') : body);
}

function hashOfJson(body: Buffer): string | undefined {
  try {
    // Keep a long number as its digits, since rounding could make two different ids equal.
    const exactly = (digits: string): unknown => (isSafeNumber(digits) ? Number(digits) : { digits });
    return fingerprintOf({
      json: parse(new TextDecoder('utf-8', { fatal: true }).decode(body), null, exactly),
    });
  } catch {
    return undefined;
  }
}

/** The message for a write that is blocked because an identical one is in doubt. */
export const sameWriteInDoubt = (operationId: string): string =>
  `The same write is in doubt in operation ${operationId}, and may have had its effect. This one was not sent. Do not retry it or send it another way: read the target, and have a person run \`writ resolve ${operationId}\`.`;
