import { Readable } from 'node:stream';
import { text as readAll } from 'node:stream/consumers';
import { Hono } from 'hono';
import { expect, test } from 'vitest';
import { maskConsoleCookie } from '../../dist/cli/mask-console-cookie.js';
import { requireKnownHost } from '../../dist/console/security.js';
import { SessionCookie } from '../../dist/console/session.js';
import { block } from '../../dist/console/views/text.js';
import { withLookup } from '../../dist/shared/recovery.js';

const SECRET = 's'.repeat(43);

async function cookieOf(installationId, url = 'http://127.0.0.1:7000') {
  const app = new Hono().use(requireKnownHost(new URL(url))).get('/', (context) => {
    new SessionCookie(installationId, new URL(url)).write(context, {
      secret: SECRET,
      expiresAt: new Date().toISOString(),
    });
    return context.body(null);
  });
  return (await app.request(url)).headers.get('Set-Cookie');
}

test('two installations on one host have cookies of different names', async () => {
  const [one, other] = [await cookieOf('one'), await cookieOf('other')];
  expect(one.split('=')[0]).not.toBe(other.split('=')[0]);
});

test('the host of an https gateway.url is served, and its cookie is Secure', async () => {
  expect(await cookieOf('one', 'https://writ.example.com')).toContain('Secure');
  expect(await cookieOf('one')).not.toContain('Secure');
});

test('a forwarded port masks the cookie wherever the bytes are split, and nothing else', async () => {
  const sent = `GET /é HTTP/1.1\r\nCookie: a=b; ${(await cookieOf('one')).split(';')[0]}; c=d\r\n\r\n`;
  const bytes = Buffer.from(sent);
  const splits = [...bytes.keys()].map((at) => [bytes.subarray(0, at), bytes.subarray(at)]);
  for (const chunks of [...splits, [...bytes].map((byte) => Buffer.of(byte))])
    expect(await readAll(Readable.from(chunks).pipe(maskConsoleCookie()))).toBe(
      sent.replace(SECRET, '0'.repeat(43)),
    );
});

test.each(['x', '\u200B', 'x\u202E', '\n', '<'])(
  'a huge value made of %j gives a bounded page, and a link to the rest',
  (unit) => {
    const markup = String(block(unit.repeat(2_000_000), '/whole'));
    expect(markup.length).toBeLessThan(600_000);
    expect(markup).toContain('href="/whole"');
  },
);

test('the history of lookups counts repeats, and stays bounded', () => {
  const reading = (status) => ({ at: `at ${status}`, verdict: 'inconclusive', actual: { status } });
  const historyOf = (statuses) => statuses.map(reading).reduce(withLookup, undefined);
  expect(historyOf([404, 404, 500]).map(({ actual, count }) => [actual.status, count])).toEqual([
    [404, 2],
    [500, 1],
  ]);
  expect(historyOf([...Array(50).keys()]).map(({ actual }) => actual.status)).toEqual([
    40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
  ]);
  expect(historyOf(['x'.repeat(5000)])[0].actual).toEqual({});
});
