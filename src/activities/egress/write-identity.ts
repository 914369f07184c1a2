import { isSafeNumber, parse } from 'lossless-json';
import { fingerprintOf, sha256 } from '../../shared/fingerprint.js';
import type { WriteIdentity } from '../../stores/ledger/writes.js';

interface HttpWrite {
  /** The target's name, if it is one. */
  name?: string;
  method: string;
  url: URL;
  /** The Content-Type. */
  type?: string;
  /** Absent if it was not read whole. */
  body?: Buffer;
}

/** The same for an http action and for a command that send the same write, however each spells it. */
export function writeIdentityOf({ name, method, url, type, body }: HttpWrite): WriteIdentity {
  const target = name ?? url.origin;
  return {
    target,
    endpoint: fingerprintOf({ target, method, path: url.pathname, query: sorted(url.search) }),
    body: body && hashOfBody(body, type),
  };
}

function sorted(query: string): string {
  const pairs = new URLSearchParams(query);
  pairs.sort();
  return pairs.toString();
}

function hashOfBody(body: Buffer, type = 'application/octet-stream'): string {
  // JSON is tried whatever the type says, since `curl -d` calls every body a form.
  const json = hashOfJson(body);
  if (json) return json;
  if (/^application\/x-www-form-urlencoded/i.test(type)) return sha256(sorted(body.toString()));
  // A client draws a new boundary for each try.
  const boundary = /^multipart\/.*;\s*boundary="?([^";]+)/i.exec(type)?.[1];
  return sha256(boundary ? Buffer.from(body.toString('latin1').replaceAll(boundary, ''), 'latin1') : body);
}

function hashOfJson(body: Buffer): string | undefined {
  try {
    // Rounding would make two long ids one.
    const exactly = (digits: string): unknown => (isSafeNumber(digits) ? Number(digits) : { digits });
    return fingerprintOf({
      json: parse(new TextDecoder('utf-8', { fatal: true }).decode(body), null, exactly),
    });
  } catch {
    return undefined;
  }
}

export const sameWriteInDoubt = (operationId: string): string =>
  `The same write is in doubt in operation ${operationId}, and may have had its effect. This one was not sent. Do not retry it or send it another way: read the target, and have a person run \`writ resolve ${operationId}\`.`;
