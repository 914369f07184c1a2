import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { withExactIntegers } from '../../dist/channels/mcp/integers.js';

test('an MCP event stream keeps large integers and all else, wherever its chunks are cut', async () => {
  const events = (id) =>
    `id: 12345678901234567890\r\ndata: {"id":${id},"n":0.5,"text":"é 12345678901234567890"}\r\n\r\n`;
  const bytes = Buffer.from(events('-9007199254740993'));
  for (let cut = 0; cut <= bytes.length; cut++) {
    const chunks = Readable.from([bytes.subarray(0, cut), bytes.subarray(cut)]);
    expect(await text(withExactIntegers(chunks, 'text/event-stream'))).toBe(events('"-9007199254740993"'));
  }
});
