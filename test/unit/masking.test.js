import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { decodeBody, isDownload } from '../../dist/shared/network/media-type.js';
import { KnownSecrets } from '../../dist/shared/secrets/known-secrets.js';
import { MaskingStream, SILENCE_MS } from '../../dist/shared/secrets/masking-stream.js';

const TOKEN = 'sk_live_4eC39HqLyjWDarjtT1zdp7dc';
afterEach(() => vi.useRealTimers());

test.each([
  [`key ${TOKEN.slice(0, 20)}`, 'key '],
  [`{"key":"${TOKEN.slice(0, 3)}`, ''],
  ['key no_such_1_secret', 'key '],
  ...['Password: ', 'listening', 'Downloading...', '{"status":"ok"}', '############'].map((text) => [
    text,
    text,
  ]),
])('a live stream that pauses after %j shows %j', async (sent, shown) => {
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  let seen = '';
  const stream = new MaskingStream(new KnownSecrets([TOKEN]), { isLive: true }).on('data', (bytes) => {
    seen += bytes;
  });
  stream.write(sent);
  await nextTurn();
  vi.advanceTimersByTime(SILENCE_MS);
  await nextTurn();
  await nextTurn();
  expect(seen).toBe(shown);
});

test('lines that a key shares with other files are not masked by themselves', () => {
  const shared = [
    '='.repeat(40),
    'b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZW',
    'postgres',
  ];
  const known = new KnownSecrets([[...shared, TOKEN].join('\n')]);
  expect([...shared, TOKEN].map((line) => known.maskText(line))).toEqual([
    ...shared,
    '*'.repeat(TOKEN.length),
  ]);
});

test('a secret in UTF-16 is masked with stars of the same byte order', () => {
  const known = new KnownSecrets([TOKEN]);
  const [given, masked] = [TOKEN, '*'.repeat(TOKEN.length)].map((text) =>
    Buffer.from(`<${text}>`, 'utf16le'),
  );
  expect(known.mask(given)).toEqual(masked);
  expect(known.mask(given.swap16())).toEqual(masked.swap16());
});

test.each([
  ['4bf66c6e', 'text/plain; charset=iso-8859-1', 'Köln'],
  ['80', 'text/html;Charset="Windows-1252"', '€'],
  ['93fa967b', 'text/plain; charset=Shift_JIS', '日本'],
  ['feff004b00f6', 'text/plain; charset=utf-16', 'Kö'],
  ['efbbbf4bc3b6', 'text/plain; charset=iso-8859-1', 'Kö'],
  ['4bc3b6', 'text/plain; charset=no-such', 'Kö'],
  ['4bc3b6', 'not a type', 'Kö'],
  ['4bc3b6', undefined, 'Kö'],
])('the bytes %s as %s are %s', (hex, type, text) => {
  expect(decodeBody(Buffer.from(hex, 'hex'), type)).toBe(text);
});

test.each([
  ['application/problem+json', false],
  ['application/x-ndjson', false],
  ['text/event-stream', false],
  ['text/html; charset=utf-8', false],
  [undefined, false],
  ['application/octet-stream', true],
  ['text/javascript', true],
  ['application/vnd.openxmlformats-officedocument.wordprocessingml.document', true],
])('text that is served as %s is a download: %s', (type, expected) => {
  expect(isDownload({ 'content-type': type }, Buffer.from('Köln'))).toBe(expected);
});
