import type { IncomingHttpHeaders } from 'node:http';
import { Transform } from 'node:stream';
import { isDownload, SNIFFED_BYTES } from '../shared/network/media-type.js';
import { MaskingStream } from '../shared/secrets/masking-stream.js';
import type { AllowedRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';

export const downloadWithheld = (): Blocked =>
  new Blocked('content_withheld', {
    detail:
      'The download holds a secret, so it was withheld: cut off before the secret, and not altered. Discard what arrived, and remove the secret at the source.',
  });

/**
 * Returns the streams that keep secrets out of a response body. Text is masked. A download is cut off instead,
 * because masking would corrupt the file.
 */
export function maskingStages(
  { session, event, known = session.known }: AllowedRequest,
  headers: IncomingHttpHeaders,
): Transform[] {
  let head = Buffer.alloc(0);
  let isMasked = false;
  const sniff = new Transform({
    transform(chunk: Buffer, _, done) {
      if (head.length >= SNIFFED_BYTES) return done(null, chunk);
      head = Buffer.concat([head, chunk.subarray(0, SNIFFED_BYTES - head.length)]);
      // A body that began like text can turn out to be binary after a secret in it was masked. The masking
      // has then corrupted a file, so fail the response.
      done(isMasked && isDownload(headers, head) ? downloadWithheld() : null, chunk);
    },
  });
  const onFound = (): void => {
    if (!isMasked && isDownload(headers, head)) throw downloadWithheld();
    isMasked = true;
    event.redacted = true;
  };
  const isLive = headers['content-length'] === undefined;
  return [sniff, new MaskingStream(known, { isLive, onFound })];
}
