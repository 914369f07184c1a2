import { expect, test } from 'vitest';
import { followOutput } from '../../dist/client/follow-output.js';

const OUTPUT = '0123456789';
const chunk = (from, to) => ({ stream: 'stdout', offset: from, base64: btoa(OUTPUT.slice(from, to)) });

/** Follows an operation whose live tail has lost bytes 3 to 5. */
async function followWithGap({ canSkip }) {
  const running = { status: 'running', phase: 'execute' };
  const pages = [
    { chunks: [chunk(0, 3)], observation: running },
    { chunks: [chunk(6, 8)], observation: running },
    { chunks: [], observation: { status: 'completed', result: { stdout: { uri: 'saved', bytes: 10 } } } },
  ];
  const client = {
    output: async () => pages.shift(),
    download: async (_uri, offset) => ({ content: [Buffer.from(OUTPUT.slice(offset))] }),
  };
  let text = '';
  const append = (more) => {
    text += more;
  };
  await followOutput(client, 'id', {
    write: async (_stream, bytes) => append(Buffer.from(bytes)),
    skip: canSkip ? (_stream, bytes) => append(`[${bytes} skipped]`) : undefined,
  });
  return text;
}

test('a sink that cannot skip gets every byte once, in order', async () => {
  expect(await followWithGap({ canSkip: false })).toBe(OUTPUT);
});

test('a sink that can skip is told the size of the gap', async () => {
  expect(await followWithGap({ canSkip: true })).toBe('012[3 skipped]6789');
});
