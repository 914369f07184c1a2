import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { beforeAll, describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { followOutput } from '../../dist/client/follow-output.js';
import { allowing, newSecret, secretNamed, useWorld } from '../support/network/world.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';

const [token, clientSecret] = [newSecret(), newSecret()];
const masked = (spelling) => '*'.repeat(Buffer.byteLength(spelling));
const tokenIn = (request) => request.headers.authorization.replace('Bearer ', '');

const world = useWorld((world) => {
  new WebSocketServer({ server: world.secure.server }).on('connection', (socket, request) => {
    socket.send(tokenIn(request).slice(0, 9), { fin: false });
    socket.send(tokenIn(request).slice(9));
    socket.close(1000, tokenIn(request));
  });
});

const stack = useStack(() => {
  const target = (name, more) => ({
    origin: 'https://shop.test',
    connectTo: world.secure.address,
    headers: { Authorization: `Bearer ${secretNamed(name)}` },
    ...more,
  });
  const mintScript = `echo "$WRIT_TENANT $WRIT_OPERATION_ID" >> ${world.folder}/mints; echo "minted-for-$WRIT_OPERATION_ID"`;
  const scanScript = 'case $(head -c 5) in VIRUS) exit 1;; CRASH) exit 2;; esac';
  return world.stackOptions({
    targets: {
      shop: target('shop-token', { placeholders: ['SHOP_TOKEN'] }),
      ranged: target('shop-token', { ranges: true }),
      unset: target('never-set'),
      oauth: target('access-token'),
      command: target('by-command'),
      failing: target('by-failure'),
    },
    secrets: {
      minted: {
        'access-token': {
          oauth2: {
            tokenUrl: `http://${world.plain.address}/token`,
            clientId: 'writ',
            clientSecret: secretNamed('client-secret'),
            scope: 'orders',
          },
        },
        'by-command': { command: ['sh', '-c', mintScript] },
        'by-failure': { command: ['sh', '-c', 'echo half-a-secret; echo half-a-secret >&2; exit 3'] },
      },
    },
    artifacts: { scanner: { command: ['sh', '-c', scanScript] } },
    sandbox: { bubblewrap: { expose: [`${ROOT}node_modules/ws`] } },
  });
});

beforeAll(async () => {
  await stack().client.setSecret('shop-token', token);
  await stack().client.setSecret('client-secret', clientSecret);
});

/** What the workload itself saw. It prints it backwards, so that the masking of output hides nothing. */
async function seenBy(allow, command, more) {
  const observation = await stack().execute(
    allowing(allow, `{ ${command}\n} | python3 -c 'import sys; print(sys.stdin.read()[::-1], end="")'`, more),
  );
  return { ...observation, saw: [...observation.result.stdout.text].reverse().join('') };
}
const loginsSeen = () => world.secure.seen.map(({ headers }) => headers.authorization);

describe('use without sight', () => {
  test('a tool gets a placeholder, its target gets the secret, and no other host does', async () => {
    const command =
      'echo "$SHOP_TOKEN"; for host in shop.test other.test; do curl -s -H "Authorization: Bearer $SHOP_TOKEN" https://$host/; done';
    expect((await seenBy(['shop', 'GET other.test'], command)).saw).toBe('writ-placeholder\nok\nok\n');
    expect(loginsSeen()).toEqual([`Bearer ${token}`, 'Bearer writ-placeholder']);
  });

  test("a user's own secret outranks the tenant's, and another tenant has neither", async () => {
    const own = newSecret();
    await stack().client.setSecret('shop-token', own, 'user-9');
    for (const onBehalfOf of ['user-9', 'user-8']) {
      await stack().execute(allowing(['shop'], 'curl -s https://shop.test/', { identity: { onBehalfOf } }));
    }
    expect(loginsSeen()).toEqual([`Bearer ${own}`, `Bearer ${token}`]);
    const stranger = stack().clientWith(stack().status.token, 'other');
    expect(await stranger.submit(allowing(['shop'], 'true'))).toMatchObject({
      status: 'rejected',
      error: { code: 'secret_missing' },
    });
    expect(await stranger.listSecrets()).toEqual([]);
  });

  test('a secret that is not set starts nothing, and the message says how to set it', async () => {
    expect((await stack().execute(allowing(['unset'], 'true'))).error).toEqual({
      code: 'secret_missing',
      message: expect.stringContaining('writ secret set never-set'),
    });
  });
});

describe('a secret that comes back', () => {
  test.each([
    ['plain', (value) => value],
    ['URL-encoded', encodeURIComponent],
    ['in a form', (value) => new URLSearchParams({ a: value }).toString().slice(2)],
    ['in JSON', (value) => JSON.stringify(value).slice(1, -1)],
    ['as hex', (value) => Buffer.from(value).toString('hex')],
    ['as base64', (value) => Buffer.from(value).toString('base64')],
  ])('%s, it is masked in the body and the headers', async (_, spell) => {
    world.routes['/echo'] = (request, response) => {
      const spelling = spell(tokenIn(request));
      response.writeHead(200, `Hi ${spelling}`, { 'X-Echo': spelling }).end(`<${spelling}>`);
    };
    const { saw, operationId } = await seenBy(
      ['shop'],
      'curl -si --suppress-connect-headers https://shop.test/echo',
    );
    expect(saw).not.toContain(spell(token).slice(0, 12));
    expect(saw.match(/\*{30,}/g)).toHaveLength(3);
    expect((await stack().client.record(operationId)).egress).toMatchObject([{ redacted: true }]);
  });

  test.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
    ['gzip, br', (bytes) => brotliCompressSync(gzipSync(bytes))],
  ])('compressed with %s, it is masked', async (encoding, compress) => {
    world.routes['/packed'] = (request, response) =>
      response.setHeader('Content-Encoding', encoding).end(compress(`<${tokenIn(request)}>`));
    expect((await seenBy(['shop'], 'curl -s --compressed https://shop.test/packed')).saw).toBe(
      `<${masked(token)}>`,
    );
  });

  test('an encoding that cannot be searched is not passed on', async () => {
    world.routes['/opaque'] = (request, response) =>
      response.setHeader('Content-Encoding', 'rot0').end(tokenIn(request));
    expect((await seenBy(['shop'], 'curl -s https://shop.test/opaque')).saw).toMatch(
      /^Writ could not.*encoded as rot0/,
    );
  });

  test('it cannot be fetched in ranges, unless the target says that ranges are safe', async () => {
    for (const rule of ['shop', 'ranged']) await seenBy([rule], 'curl -s -r 0-9 https://shop.test/');
    expect(world.secure.seen.map(({ headers }) => headers.range)).toEqual([undefined, 'bytes=0-9']);
  });

  test("a public host's compressed file arrives as it is", async () => {
    const bytes = gzipSync('an archive');
    world.routes['/file.tgz'] = (_, response) => response.setHeader('Content-Encoding', 'gzip').end(bytes);
    expect((await seenBy(['GET other.test'], 'curl -s https://other.test/file.tgz | base64 -w0')).saw).toBe(
      bytes.toString('base64'),
    );
  });

  test('split across chunks, it is masked', async () => {
    world.routes['/drip'] = async (request, response) => {
      for (const character of `<${tokenIn(request)}>`) await sleep(5, response.write(character));
      response.end();
    };
    expect((await seenBy(['shop'], 'curl -sN https://shop.test/drip')).saw).toBe(`<${masked(token)}>`);
  });

  test('in a WebSocket message of several frames, it is masked', async () => {
    const program = `new (require('${ROOT}node_modules/ws'))('wss://shop.test/', { agent: require('https').globalAgent })
      .on('message', (data) => console.log(String(data))).on('close', (_, reason) => console.log(String(reason)))`;
    expect((await seenBy(['shop'], 'node a.js', workspace({ 'a.js': program }))).saw).toBe(
      `${masked(token)}\n`.repeat(2),
    );
  });

  test('masking holds back neither an event nor, for long, an unfinished line', async () => {
    let stream;
    world.routes['/events'] = (_, response) => {
      stream = response;
      response.write('data: one\n\n');
    };
    const id = await stack().begin('curl -sN https://shop.test/events', {
      environment: { network: { mode: 'allowlist', allow: ['shop'] } },
    });
    stream.write('prompt');
    await eventually(
      'the prompt',
      async () => (await stack().cli(['logs', id])).stdout === 'data: one\n\nprompt',
    );
    stream.end();
    expect((await stack().client.wait(id)).status).toBe('completed');
  });

  test('in output, it is masked live, in the Observation and in the saved stream', async () => {
    const command =
      'head -c 9 key; sleep 0.3; tail -c +10 key; echo; sleep 0.3; head -c 6090 /dev/zero | tr "\\0" x; cat key key; head -c 9000 /dev/zero | tr "\\0" y';
    const { operationId } = await stack().client.submit(shell(command, workspace({ key: token })));
    let live = '';
    const write = async (_, bytes) => {
      live += Buffer.from(bytes);
    };
    const { result } = await followOutput(stack().client, operationId, { write });
    const whole = `${masked(token)}\n${'x'.repeat(6090)}${masked(token + token)}${'y'.repeat(9000)}`;
    expect([live, String(await stack().bytesOf(result.stdout.uri))]).toEqual([whole, whole]);
    expect(result.stdout.text).toMatch(/^\*+\nx+\*+\n\[… cut …\]\ny+$/);
  });

  test('typed into the request, it stays out of the Observation and the events', async () => {
    const plain = `tok-${randomBytes(9).toString('hex')}`;
    await stack().client.setSecret('typed', plain);
    const check = { name: plain, probe: shell(`echo ${plain}`), expect: { '$.stdout.text': plain } };
    const observation = await stack().execute(
      allowing(
        ['shop'],
        `echo ${plain}; touch ${plain}; curl -s https://shop.test/${plain} http://${plain}.test/`,
        { artifacts: ['*'], expectedEvidence: [check] },
      ),
    );
    const { request, ...record } = await stack().client.record(observation.operationId);
    expect([record.egress.length, record.evidence.length]).toEqual([2, 1]);
    expect(JSON.stringify(record)).not.toContain(plain);
  });
});

describe('artifacts', () => {
  test('one that holds a secret, or that the scanner does not pass, is quarantined and kept', async () => {
    const command = `{ head -c 9000000 /dev/urandom; base64 -w0 key; } > large.bin
      echo VIRUS > virus.txt; echo CRASH > crash.txt; echo fine > fine.txt`;
    const { operationId } = await stack().execute(
      shell(command, { ...workspace({ key: token }), artifacts: ['*'] }),
    );
    const { artifacts } = await stack().client.record(operationId);
    expect(artifacts.map(({ path, scan, findings }) => [path, scan, ...findings])).toEqual([
      ['crash.txt', 'quarantined', 'scanner_failed'],
      ['fine.txt', 'clean'],
      ['key', 'quarantined', 'known_secret'],
      ['large.bin', 'quarantined', 'known_secret'],
      ['virus.txt', 'quarantined', 'scanner_finding'],
    ]);
    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    await expect(runtime.download(artifacts[2].uri)).rejects.toMatchObject({ code: 'artifact_quarantined' });
    expect(String(await stack().bytesOf(artifacts[2].uri))).toBe(token);
  });
});

describe('minted secrets', () => {
  const twice = 'curl -s https://shop.test/echo; sleep 1.2; curl -s https://shop.test/echo';
  function issuing(expires_in) {
    const issued = [];
    world.routes['/echo'] = (request, response) => response.end(tokenIn(request));
    world.routes['/token'] = async (request, response) => {
      const login = `Basic ${Buffer.from(`writ:${encodeURIComponent(clientSecret)}`).toString('base64')}`;
      const isGood =
        request.headers.authorization === login &&
        (await text(request)) === 'grant_type=client_credentials&scope=orders';
      issued.push(randomBytes(10).toString('hex'));
      response.writeHead(isGood ? 200 : 401).end(JSON.stringify({ access_token: issued.at(-1), expires_in }));
    };
    return issued;
  }

  test('OAuth gives each operation a token of its own, and none to one that asks for nothing', async () => {
    const issued = issuing(3600);
    await stack().execute(allowing(['oauth'], 'true'));
    for (const _ of [1, 2]) expect((await seenBy(['oauth'], twice)).saw).toBe('*'.repeat(40));
    expect(issued).toHaveLength(2);
    expect(loginsSeen()).toEqual([0, 0, 1, 1].map((index) => `Bearer ${issued[index]}`));
  });

  test('a token that runs out is replaced', async () => {
    const issued = issuing(1);
    await seenBy(['oauth'], twice);
    expect(loginsSeen()).toEqual([`Bearer ${issued[0]}`, `Bearer ${issued[1]}`]);
  });

  test("an operator's command is told whose it is, and its value is known to the steps that follow", async () => {
    const command = 'curl -s https://shop.test/; echo minted-for-op-$((6 + 1)) | tee leak';
    const observation = await stack().execute(
      allowing(['command'], command, { operationId: 'op-7', artifacts: ['leak'] }),
    );
    expect(observation).toMatchObject({
      result: { stdout: { text: `ok\n${masked('minted-for-op-7')}\n` } },
      artifacts: [{ scan: 'quarantined' }],
    });
    expect([loginsSeen(), readFileSync(join(world.folder, 'mints'), 'utf8')]).toEqual([
      ['Bearer minted-for-op-7'],
      'local op-7\n',
    ]);
  });

  test('when minting fails nothing is sent, and nothing that the command printed is passed on', async () => {
    const observation = await seenBy(['failing'], 'curl -s https://shop.test/');
    expect(observation.warnings).toEqual([
      'shop.test: The secret by-failure could not be minted: its command failed (3)',
    ]);
    expect([observation.saw.includes('half'), world.secure.seen]).toEqual([false, []]);
  });
});

describe('managing secrets', () => {
  test.each([['typed-value'], ['typed-value\n'], ['\ufefftyped-value\r\n']])(
    '%j on stdin is the same value',
    async (input) => {
      expect((await stack().cli(['secret', 'set', 'never-set'], { input })).code).toBe(0);
      await stack().execute(allowing(['unset'], 'curl -s https://shop.test/'));
      expect(loginsSeen()).toEqual(['Bearer typed-value']);
      expect(JSON.parse((await stack().cli(['secret', 'ls'])).stdout)).toContainEqual({
        name: 'never-set',
        updatedAt: expect.any(String),
      });
      expect((await stack().cli(['secret', 'rm', 'never-set'])).code).toBe(0);
      expect((await stack().cli(['secret', 'rm', 'never-set'])).code).toBe(2);
    },
  );

  test('a value stays text in its header', async () => {
    await stack().client.setSecret('never-set', 'first-line\r\nX-Admin: yes');
    const { warnings } = await stack().execute(allowing(['unset'], 'curl -s https://shop.test/'));
    expect([warnings, world.secure.seen]).toEqual([[expect.stringContaining('cannot hold its value')], []]);
  });

  test('bad input is refused without being quoted, and only an admin may manage secrets', async () => {
    expect(await stack().cli(['secret', 'set', 'x'], { input: 'abc' })).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('shorter than 6'),
    });
    expect(JSON.stringify(await stack().http('PUT', '/v1/secrets/x', 'raw-value'))).toMatch(
      /^(?!.*raw-value).*not JSON/,
    );
    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    for (const call of [
      () => runtime.listSecrets(),
      () => runtime.setSecret('x', token),
      () => runtime.removeSecret('shop-token'),
    ]) {
      await expect(call()).rejects.toMatchObject({ code: 'forbidden' });
    }
  });

  test('under another key no secret opens, and the message says so', async () => {
    await eventually('the sandboxes to go', () => stack().sandboxes().length === 0);
    await stack().cli(['down']);
    writeFileSync(
      join(stack().home, 'secret-key.json'),
      JSON.stringify({ version: 1, key: randomBytes(32).toString('base64url') }),
    );
    await stack().up();
    expect((await stack().execute(allowing(['shop'], 'true'))).error.message).toContain(
      'sealed under another key',
    );
  });
});
