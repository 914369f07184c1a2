import { MIMEType, TextDecoder } from 'node:util';

/** As many bytes as git reads to tell a binary file from text. */
export const SNIFFED_BYTES = 8000;

const BYTE_ORDER_MARKS = { efbbbf: 'utf-8', fffe: 'utf-16le', feff: 'utf-16be' };
const TEXT =
  /^text\/|^application\/(.*[+-])?(json|jsonl|ndjson|json-seq|xml|yaml|graphql|x-www-form-urlencoded)$|\/x-amz-json/;
const SCRIPT = /^text\/(javascript|ecmascript|x-)/;

/** The headers of an HTTP answer that say what its body is. */
interface BodyHeaders {
  'content-type'?: string;
  'content-disposition'?: string;
}

function mediaTypeOf(contentType = ''): MIMEType | undefined {
  try {
    return new MIMEType(contentType);
  } catch {
    return undefined;
  }
}

/**
 * Chooses a body's encoding as a browser does: by its byte order mark, else its declared charset, else UTF-8.
 */
export function decoderFor(contentType: string | undefined, head: Buffer): TextDecoder {
  const start = head.toString('hex', 0, 3);
  const [, marked] = Object.entries(BYTE_ORDER_MARKS).find(([mark]) => start.startsWith(mark)) ?? [];
  try {
    return new TextDecoder(marked ?? mediaTypeOf(contentType)?.params.get('charset') ?? 'utf-8');
  } catch {
    return new TextDecoder();
  }
}

/** The text of an HTTP answer's whole body. */
export function decodeBody(body: Buffer, contentType: string | undefined): string {
  const decoder = decoderFor(contentType, body);
  // Without `stream`, some versions of Node read windows-1252 as Latin-1, and lose the euro sign.
  return decoder.decode(body, { stream: true }) + decoder.decode();
}

/** Whether a body is a file to save or run, and not a message to read. `head` is its first bytes. */
export function isDownload(headers: BodyHeaders, head: Buffer): boolean {
  const { 'content-type': contentType, 'content-disposition': disposition = '' } = headers;
  const type = mediaTypeOf(contentType)?.essence;
  if (/^\s*attachment/i.test(disposition) || (type && (!TEXT.test(type) || SCRIPT.test(type)))) return true;
  const text = decodeBody(head.subarray(0, SNIFFED_BYTES), contentType);
  // Ignore the last character, which `head` may have cut in two.
  return text.includes('\0') || (!type && text.slice(0, -1).includes('\ufffd'));
}
