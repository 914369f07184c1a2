import { buffer } from 'node:stream/consumers';
import { parse } from 'lossless-json';

const NEWLINE = 0x0a;

/**
 * Quotes each integer above 2^53, so that `JSON.parse` keeps its digits. Text that is not JSON is unchanged.
 */
export function quoteLargeIntegers(json: string): string {
  if (!/\d{16}/.test(json)) return json;
  const exactly = (digits: string): string | number =>
    /^-?\d+$/.test(digits) && !Number.isSafeInteger(Number(digits)) ? digits : Number(digits);
  try {
    return JSON.stringify(parse(json, null, exactly));
  } catch {
    return json;
  }
}

/**
 * Applies `quoteLargeIntegers` to an MCP server's HTTP answer, which is one message or a stream of events.
 */
export async function* withExactIntegers(body: AsyncIterable<Buffer>, type = ''): AsyncGenerator<Buffer> {
  if (!type.includes('text/event-stream')) {
    yield Buffer.from(quoteLargeIntegers(String(await buffer(body))));
    return;
  }
  let unfinished: Buffer[] = [];
  for await (const chunk of body) {
    const end = chunk.lastIndexOf(NEWLINE) + 1;
    if (end > 0) {
      yield quoteInEvents([...unfinished, chunk.subarray(0, end)]);
      unfinished = [];
    }
    unfinished.push(chunk.subarray(end));
  }
  yield quoteInEvents(unfinished);
}

function quoteInEvents(lines: Buffer[]): Buffer {
  const text = String(Buffer.concat(lines));
  return Buffer.from(text.replace(/(?<=(?:^|[\r\n])data: ?)\{[^\r\n]*/g, quoteLargeIntegers));
}
