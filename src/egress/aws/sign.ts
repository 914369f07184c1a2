import type { OutgoingHttpHeaders } from 'node:http';
import { Readable } from 'node:stream';
import { Hash } from '@smithy/core/serde';
import { SignatureV4 } from '@smithy/signature-v4';
import { sha256 } from '../../shared/fingerprint.js';
import { KiB, MiB } from '../../shared/limits.js';
import type { AwsSettings } from '../../shared/network/authorization.js';
import { upTo } from '../../shared/streams.js';
import { formatBytes } from '../../shared/text.js';
import type { AllowedRequest } from '../allowed-request.js';
import { canonicalAddress, isS3, notSignable } from './address.js';
import { hashBody, IN_MEMORY_BYTES } from './hashed-body.js';
import { resignChunks, type SignNext } from './signed-chunks.js';

const PAYLOAD_HASH = 'x-amz-content-sha256';
/** The values of that header with which a body is sent as it is. The server checks a hash against the body. */
const UNCHANGED_BODY = /^([\da-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER)$/;
const SIGNED_CHUNKS = /^STREAMING-AWS4-HMAC-SHA256-PAYLOAD(-TRAILER)?$/;
const SENDERS_SIGNATURE = /^(authorization|date|x-amz-(date|security-token|region-set))$/;
/** Other headers stay unsigned, since a company proxy may change them. */
const SIGNED_HEADERS = /^(content-(type|md5|encoding)$|x-amz)/;
/**
 * A larger S3 upload is sent with `Expect: 100-continue`. S3 refuses a request by closing the connection, so its
 * answer can be lost if the body is still being sent.
 */
const ASK_FIRST_BYTES = 256 * KiB;
/** The largest body that is held on disk until its hash is known. */
const HASHED_BODY_BYTES = 128 * MiB;

interface Unsigned {
  headers: OutgoingHttpHeaders;
  body?: Readable;
}

export interface Signed extends Unsigned {
  url: URL;
  signature: string;
}

/** Signs a request by AWS Signature Version 4, in place of any signature that it has. The caller destroys the body. */
export async function signRequest(
  { url: given, event, broker, stagingFolder }: AllowedRequest,
  aws: AwsSettings,
  request: Unsigned,
): Promise<Signed> {
  const { region, service } = aws;
  const { url, query } = canonicalAddress(given, aws);
  const signer = new SignatureV4({
    region,
    service,
    credentials: await broker.awsKey(aws),
    sha256: Hash.bind(null, 'sha256'),
    uriEscapePath: !isS3(aws),
  });
  const own = Object.entries(request.headers)
    .map(([name, value]) => [name.toLowerCase(), [value].flat().join(',')] as const)
    .filter(([name]) => !SENDERS_SIGNATURE.test(name));
  const { headers, body } = await withPayloadHash(Object.fromEntries(own), request.body, aws, stagingFolder);

  const signingDate = new Date();
  // Node reads and writes each byte of a header as one character, and the signer hashes text as UTF-8.
  const covered = Object.entries(headers)
    .filter(([name]) => SIGNED_HEADERS.test(name))
    .map(([name, value]) => [name, Buffer.from(value, 'latin1').toString()]);
  const signed = await signer.sign(
    {
      method: event.method,
      protocol: url.protocol,
      hostname: url.hostname,
      path: url.pathname,
      query,
      headers: { ...Object.fromEntries(covered), host: url.host },
    },
    { signingDate },
  );
  const { authorization = '', 'x-amz-date': time = '' } = signed.headers;
  const signature = authorization.replace(/.*Signature=/, '');

  let previous = signature;
  const signNext: SignNext = async (kind, hashes) => {
    const scope = `${time.slice(0, 8)}/${region}/${service}/aws4_request`;
    const text = [`AWS4-HMAC-SHA256-${kind}`, time, scope, previous, ...hashes].join('\n');
    previous = await signer.sign(text, { signingDate });
    return previous;
  };
  const isLarge = body && Number(headers['content-length'] ?? Number.POSITIVE_INFINITY) > ASK_FIRST_BYTES;
  return {
    url,
    signature,
    headers: { ...signed.headers, ...headers, ...(isLarge && isS3(aws) && { expect: '100-continue' }) },
    body:
      body && SIGNED_CHUNKS.test(String(headers[PAYLOAD_HASH]))
        ? Readable.from(resignChunks(body, signNext), { objectMode: false })
        : body,
  };
}

/** Sets the header that stands for the body in the signature. The body is read first only if there is no other way. */
async function withPayloadHash(
  headers: Record<string, string>,
  body: Readable | undefined,
  aws: AwsSettings,
  folder: string,
): Promise<{ headers: Record<string, string>; body?: Readable }> {
  const declared = headers[PAYLOAD_HASH];
  if (declared !== undefined) {
    if (UNCHANGED_BODY.test(declared) || SIGNED_CHUNKS.test(declared)) return { headers, body };
    throw notSignable(`Writ cannot sign a body with this ${PAYLOAD_HASH}. Leave the header out.`);
  }
  if (!body) return { headers: { ...headers, [PAYLOAD_HASH]: sha256('') } };
  const length = Number(headers['content-length']);
  if (isS3(aws) && length > IN_MEMORY_BYTES)
    return { headers: { ...headers, [PAYLOAD_HASH]: 'UNSIGNED-PAYLOAD' }, body };

  const tooLarge = (): Error =>
    notSignable(
      `Writ hashes a body of at most ${formatBytes(HASHED_BODY_BYTES)}. Send its SHA-256 in ${PAYLOAD_HASH}.`,
    );
  if (length > HASHED_BODY_BYTES) throw tooLarge();
  const hashed = await hashBody(upTo(body, HASHED_BODY_BYTES, tooLarge), folder);
  const { 'transfer-encoding': _, ...rest } = headers;
  return {
    headers: { ...rest, 'content-length': String(hashed.bytes), [PAYLOAD_HASH]: hashed.sha256 },
    body: hashed.stream,
  };
}
