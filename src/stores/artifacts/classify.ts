import { isUtf8 } from 'node:buffer';
import { fileTypeFromBuffer } from 'file-type';
import { lookup } from 'mime-types';

const SNIFFED_BYTES = 4100;
const TEXT_TYPE = /^text\/|[/+](json|xml|yaml|javascript|toml|sql|x-sh)$/;

/** The file's media type. Content outranks the extension, because a workload chooses its files' names. */
export async function classify(path: string, content: Buffer): Promise<string> {
  const head = content.subarray(0, SNIFFED_BYTES);
  // `head` may end inside a UTF-8 character, so also try it without its last one to three bytes.
  const cuts = content.length > head.length ? [0, 1, 2, 3] : [0];
  const isText = !head.includes(0) && cuts.some((cut) => isUtf8(head.subarray(0, head.length - cut)));
  if (isText && !head.subarray(0, 5).equals(Buffer.from('%PDF-'))) {
    const byName = lookup(path);
    return byName && TEXT_TYPE.test(byName) ? byName : 'text/plain';
  }
  const detected = await fileTypeFromBuffer(head).catch(() => undefined);
  return detected?.mime ?? 'application/octet-stream';
}
