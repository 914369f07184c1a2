import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { classifyAddress } from '../../dist/egress/addresses.js';
import { isOneEditApart } from '../../dist/egress/packages/look-alike.js';
import { Rules } from '../../dist/egress/rules.js';
import { grantsOf, mergeGrants, networkAccessOf } from '../../dist/request/network-access.js';
import { matchesPath, matchesWildcard } from '../../dist/shared/network/path-pattern.js';
import { coversHost, parseRule } from '../../dist/shared/network/rule.js';
import { KnownSecrets } from '../../dist/shared/secrets/known-secrets.js';
import { MaskingStream } from '../../dist/shared/secrets/masking-stream.js';

// Nothing here opens a socket: addresses are only ever classified.

const holds = (...parts) => fc.assert(fc.asyncProperty(...parts), { seed: 7, numRuns: 400 });

const targets = {
  shop: {
    kind: 'http',
    origin: 'https://shop.test',
    risk: { read: 'low', write: 'high' },
    reads: [],
    inspect: true,
  },
};
const reachFor = (allow, mode = 'allowlist') =>
  networkAccessOf({ mode, allow: allow.map(parseRule) }, targets);
function verdict(reach, method, url, readOnly = false) {
  try {
    return {
      allowed: true,
      ...new Rules(reach, targets, [], readOnly).judge({ url: new URL(url), method, headers: {} }),
    };
  } catch (error) {
    if (error.name !== 'Blocked') throw error;
    return { allowed: false, reason: error.reason, rule: error.remedy.rule };
  }
}

describe('rules', () => {
  const method = fc.constantFrom('GET', 'HEAD', 'POST', 'DELETE');
  const host = fc.constantFrom('a.test', 'x.a.test', 'y.x.a.test', 'xa.test', 'a.test.b.test', 'shop.test');
  const port = fc.constantFrom('', ':8080');
  const path = fc.constantFrom('', '/p', '/p/q', '/pq');
  const url = fc
    .tuple(fc.constantFrom('http://', 'https://'), host, port, path)
    .map((parts) => parts.join(''));
  const place = fc.oneof(
    fc.constantFrom('shop', 'shop:read'),
    fc.tuple(fc.constantFrom('', '*.'), host, port).map((parts) => parts.join('')),
  );
  const rule = fc
    .tuple(fc.constantFrom('', 'GET ', 'POST,delete '), place, fc.constantFrom('', '/p', '/p/*', '/*q'))
    .map((parts) => parts.join(''));
  const rules = fc.array(rule, { maxLength: 6 });

  test('whatever passes is covered by the grant', () =>
    holds(rules, method, url, async (allow, method, url) => {
      const { allowed, name = 'internet' } = verdict(reachFor(allow), method, url);
      const { scopes, risk } = mergeGrants(grantsOf(reachFor(allow)));
      const isRead = ['GET', 'HEAD'].includes(method);
      if (allowed) expect(scopes).toContain(`${name}:${isRead ? 'read' : 'write'}`);
      if (allowed && new URL(url).hostname === 'shop.test' && !isRead) expect(risk).toBe('high');
    }));

  test('a list allows just what one of its rules does, and a probe only its reads', () =>
    holds(rules, method, url, async (allow, method, url) => {
      const { allowed } = verdict(reachFor(allow), method, url);
      expect(allowed).toBe(allow.some((one) => verdict(reachFor([one]), method, url).allowed));
      expect(verdict(reachFor(allow), method, url, true).allowed).toBe(
        allowed && ['GET', 'HEAD'].includes(method),
      );
    }));

  test('the rule that a block names would allow it', () =>
    holds(rules, method, url, async (allow, method, url) => {
      const { rule } = verdict(reachFor(allow), method, url);
      if (rule) expect(verdict(reachFor([rule]), method, url).allowed).toBe(true);
      else expect(new URL(url).hostname).toBe('shop.test');
    }));

  test('a wildcard covers subdomains, and neither the domain itself nor a name that only ends like it', () =>
    holds(fc.domain(), fc.stringMatching(/^[a-z]{1,5}$/), async (domain, label) => {
      const hosts = [`${label}.${domain}`, `${label}.${label}.${domain}`, domain, label + domain];
      expect(hosts.map((host) => coversHost(`*.${domain}`, host))).toEqual([true, true, false, false]);
    }));

  test('a range covers the addresses that share its prefix', () =>
    holds(fc.ipV4(), fc.ipV4(), fc.integer({ min: 0, max: 32 }), async (base, other, bits) => {
      const prefix = (address) =>
        address
          .split('.')
          .map((part) => Number(part).toString(2).padStart(8, '0'))
          .join('')
          .slice(0, bits);
      expect(coversHost(parseRule(`${base}/${bits}`).place.hosts, other)).toBe(
        prefix(base) === prefix(other),
      );
    }));

  test('a star matches as it does in a regular expression', () =>
    holds(fc.stringMatching(/^[ab*]{0,6}$/), fc.stringMatching(/^[ab]{0,8}$/), async (pattern, text) => {
      expect(matchesWildcard(pattern, text)).toBe(
        new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(text),
      );
    }));

  test('no spelling of a step up leaves a path rule', () =>
    holds(
      fc.constantFrom('..', '%2e.', '%2E%2e', '%252e%252e'),
      fc.constantFrom('/', '\\', '%2f', '%5C', ';/', '%252f'),
      async (dots, slash) => {
        expect(matchesPath('/open/*', new URL(`http://a.test/open/${dots}${slash}closed`).pathname)).toBe(
          false,
        );
      },
    ));

  test.each([
    [
      ' get,post  HTTPS://API.Example.test./v1/* ',
      {
        methods: ['GET', 'POST', 'HEAD'],
        path: '/v1/*',
        place: { hosts: 'api.example.test', protocol: 'https:' },
      },
    ],
    ['https://a.test/', { path: undefined, place: { hosts: 'a.test' } }],
    ['bücher.test:8443', { place: { hosts: 'xn--bcher-kva.test', port: 8443 } }],
    ['[2001:db8::]/32:443', { place: { hosts: '2001:db8::/32', port: 443 } }],
    ['2001:DB8:0::1', { place: { hosts: '2001:db8::1' } }],
  ])('%j reads as it is meant', (text, parsed) => {
    expect(parseRule(text)).toMatchObject(parsed);
  });
});

describe('addresses', () => {
  const within = (first, bits) =>
    fc
      .nat(2 ** (32 - bits) - 1)
      .map((offset) => Buffer.from(first.split('.').map(Number)).readUInt32BE() + offset);
  const notPublic = fc.oneof(
    ...Object.entries({
      '0.0.0.0': 8,
      '10.0.0.0': 8,
      '100.64.0.0': 10,
      '127.0.0.0': 8,
      '172.16.0.0': 12,
      '192.168.0.0': 16,
      '198.18.0.0': 15,
      '224.0.0.0': 3,
    }).map((range) => within(...range)),
  );
  const metadata = fc.oneof(
    within('169.254.0.0', 16),
    within('100.100.100.200', 32),
    within('168.63.129.16', 32),
  );
  const spellings = (number) => {
    const bytes = [24, 16, 8, 0].map((shift) => (number >>> shift) & 255);
    const [dotted, halves] = [
      bytes.join('.'),
      `${(number >>> 16).toString(16)}:${(number & 0xffff).toString(16)}`,
    ];
    return [
      ...[
        dotted,
        `${dotted}.`,
        String(number),
        `0x${number.toString(16)}`,
        bytes.map((byte) => `0${byte.toString(8)}`).join('.'),
      ],
      ...[
        `${bytes[0]}.${number & 0xffffff}`,
        `[::ffff:${dotted}]`,
        `[::${halves}]`,
        `[64:ff9b::${halves}]`,
        `[2002:${halves}::1]`,
      ],
    ];
  };
  const reasons = (number) =>
    new Set(
      [reachFor([], 'audited'), reachFor(['0.0.0.0/0', '::/0'])].flatMap((reach) =>
        spellings(number).map((host) => verdict(reach, 'GET', `http://${host}/`).reason),
      ),
    );

  test('no spelling of a private address is allowed by any rule', () =>
    holds(notPublic, async (number) => {
      expect([...reasons(number)]).toEqual(['private_address']);
    }));

  test('no spelling of a metadata address passes for merely private', () =>
    holds(metadata, async (number) => {
      expect([...reasons(number)]).toEqual(['forbidden_address']);
    }));

  test.each([
    ['8.8.8.8', 'public'],
    ['2606:4700::1', 'public'],
    ['9.9.9.9', 'local'],
    ['::1', 'local'],
    ['::', 'local'],
    ['fd12::1', 'private'],
    ['fec0::1', 'private'],
    ['::8.8.8.8', 'private'],
    ['fd00:ec2::254', 'metadata'],
    ['fe80::1%eth0', 'metadata'],
  ])('%s is %s', (address, kind) => {
    expect(classifyAddress(address, ['9.9.9.9'])).toBe(kind);
  });
});

describe('redaction', () => {
  const secret = fc
    .oneof(
      fc.string({ minLength: 8, maxLength: 60 }),
      fc.string({ unit: 'grapheme', minLength: 8, maxLength: 20 }),
    )
    .filter((value) => new Set(value).size > 5 && !value.includes('*'));
  const filler = fc.string({ maxLength: 80 });
  const codec = (encoding) => [
    (text) => Buffer.from(text).toString(encoding),
    (text) => Buffer.from(text, encoding).toString(),
  ];
  const coding = fc.constantFrom(
    codec('utf8'),
    codec('base64'),
    codec('base64url'),
    codec('hex'),
    [encodeURIComponent, decodeURIComponent],
    [(text) => new URLSearchParams({ q: text }).toString(), (text) => new URLSearchParams(text).get('q')],
    [JSON.stringify, (text) => text.replace(/\\(.)/g, '$1')],
  );
  const through = (known, chunks, isLive) =>
    buffer(Readable.from(chunks).pipe(new MaskingStream(known, { isLive })));
  const split = (bytes, sizes) => {
    const chunks = [];
    for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
      chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
    return chunks;
  };

  test('a secret is masked in each encoding, wherever it stands and however the stream is cut', () =>
    holds(
      fc.array(secret, { minLength: 1, maxLength: 3 }),
      filler,
      filler,
      coding,
      fc.array(fc.integer({ min: 1, max: 50 }), { minLength: 1 }),
      fc.boolean(),
      async (secrets, before, after, [encode, decode], sizes, isLive) => {
        const known = new KnownSecrets(secrets);
        const bytes = Buffer.from(encode(before + secrets[0] + after));
        const whole = known.mask(bytes);
        expect(whole).toHaveLength(bytes.length);
        expect(String(whole)).toContain('*'.repeat(Buffer.byteLength(secrets[0])));
        expect(decode(String(bytes))).toContain(secrets[0]);
        expect(decode(String(whole))).not.toContain(secrets[0]);
        expect(await through(known, split(bytes, sizes), isLive)).toEqual(whole);
      },
    ));

  test('it masks every occurrence, also those that overlap, and nothing else', () =>
    holds(
      fc.array(fc.stringMatching(/^[xy]{6,12}$/), { minLength: 1, maxLength: 4 }),
      fc.stringMatching(/^[xy]{0,200}$/, { size: 'max' }),
      async (secrets, text) => {
        const expected = [...text];
        for (const value of secrets) {
          for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + 1))
            expected.fill('*', at, at + value.length);
        }
        expect(new KnownSecrets(secrets.slice(2), new KnownSecrets(secrets.slice(0, 2))).maskText(text)).toBe(
          expected.join(''),
        );
      },
    ));

  test('base64 that is wrapped into lines is masked, wherever the lines break', () =>
    holds(secret, filler, fc.constantFrom('\n', '\r\n'), async (value, before, lineEnd) => {
      const wrapped = Buffer.from(before + value)
        .toString('base64')
        .replace(/.{76}/g, `$&${lineEnd}`);
      expect(new KnownSecrets([value]).maskText(wrapped)).toContain('*'.repeat(Buffer.byteLength(value)));
    }));

  test('each line of a key is masked by itself', () => {
    const lines = ['-----BEGIN KEY-----', 'Ab+/'.repeat(16), 'Cd01'.repeat(16), '-----END KEY-----'];
    expect(new KnownSecrets([lines.join('\n')]).maskText(`  ${lines[2]}\r\n`)).toBe(
      `  ${'*'.repeat(64)}\r\n`,
    );
  });

  test('what is held back says nothing of the value', () =>
    holds(
      fc.stringMatching(/^[a-z]{20}$/),
      fc.stringMatching(/^[a-z]{20}$/),
      fc.integer({ min: 1, max: 19 }),
      async (value, guess, length) => {
        const held = (text) =>
          new KnownSecrets([value]).undecided(Buffer.from(`line\n${text.slice(0, length)}`));
        expect(held(guess)).toBe(held(value));
      },
    ));
});

test('one slip is one character added, dropped, changed or swapped', () =>
  holds(fc.stringMatching(/^[a-c]{1,4}$/), fc.stringMatching(/^[a-c]{1,4}$/), async (a, b) => {
    const slips = [...`${a} `].flatMap((_, at) => {
      const [head, tail] = [a.slice(0, at), a.slice(at)];
      const swapped = head + tail.slice(1, 2) + tail.slice(0, 1) + tail.slice(2);
      return [
        swapped,
        head + tail.slice(1),
        ...[...'abc'].flatMap((letter) => [head + letter + tail, head + letter + tail.slice(1)]),
      ];
    });
    expect(isOneEditApart(a, b)).toBe(a !== b && slips.includes(b));
  }));
