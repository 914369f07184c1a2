import type { AwsSettings } from '../../shared/network/authorization.js';
import { Blocked } from '../blocked.js';

/** The parameters of a presigned URL. A server refuses a request that is signed both there and in a header. */
const PRESIGNED =
  /^x-amz-(algorithm|credential|date|expires|signedheaders|signature|security-token|content-sha256)(=|$)/i;

export const isS3 = ({ service }: AwsSettings): boolean =>
  /^s3(-outposts|-object-lambda|express)?$/.test(service);

export const notSignable = (detail: string): Blocked => new Blocked('not_signable', { detail });

/**
 * Returns the URL to send, and its query as the signer takes it. The URL is spelled as a signature spells it, because
 * some servers check the text that they receive, and others decode that text and encode it again.
 */
export function canonicalAddress(
  given: URL,
  aws: AwsSettings,
): { url: URL; query: Record<string, string[]> } {
  const url = new URL(given);
  if (isS3(aws))
    url.pathname = given.pathname
      .split('/')
      .map((segment) => escapeUri(decode(segment)))
      .join('/');
  const parameters = given.search
    .slice(1)
    .split('&')
    .filter((parameter) => parameter !== '' && !PRESIGNED.test(parameter))
    .map((parameter) => parameter.replaceAll('+', ' ').split(/=(.*)/s, 2).map(decode));
  url.search = parameters.map((parts) => parts.map(escapeUri).join('=')).join('&');
  const query = new Map<string, string[]>();
  for (const [name = '', value = ''] of parameters) query.set(name, [...(query.get(name) ?? []), value]);
  return { url, query: Object.fromEntries(query) };
}

/**
 * Refuses an S3 key such as `a/../b`. Writ checks and sends a URL with those segments resolved, so it would sign a
 * request for another object.
 */
export function assertKeyIsKept(requestTarget: string, aws?: AwsSettings): void {
  if (aws && isS3(aws) && /\\|\/(\.|%2e){1,2}(\/|$)/i.test(requestTarget.replace(/\?.*/s, '')))
    throw notSignable(
      'An S3 key cannot have "." or ".." as a segment, or a bare backslash. Use another key.',
    );
}

/** Encodes every character but the unreserved ones of RFC 3986. */
const escapeUri = (text: string): string =>
  encodeURIComponent(text).replace(/[!'()*]/g, (one) => `%${one.charCodeAt(0).toString(16).toUpperCase()}`);

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw notSignable('The URL has a "%" that does not encode UTF-8 text. Write a percent sign as %25.');
  }
}
