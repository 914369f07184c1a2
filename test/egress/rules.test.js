import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { decodeJwt } from 'jose';
import { describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { parse } from 'yaml';
import { digest } from '../support/network/registries.js';
import { makeCertificates, startSite } from '../support/network/sites.js';
import { allowing, useWorld } from '../support/network/world.js';
import { ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';

const world = useWorld(async (world) => {
  world.strangeTls = makeCertificates(world.folder, ['strange.test', 'pinned.test'], 'strange');
  world.strange = await startSite({ tls: world.strangeTls });
  new WebSocketServer({ server: world.secure.server, path: '/echo' }).on('connection', (socket) =>
    socket.on('message', (data, binary) => socket.send(data, { binary })),
  );
});

const targets = () => ({
  shop: { origin: 'https://shop.test', connectTo: world.secure.address, reads: ['POST /search'] },
  bank: { origin: 'https://git.test', connectTo: world.secure.address, risk: { write: 'high' } },
  intranet: { origin: `http://intranet.test:${world.plain.port}` },
  local: { origin: `http://${world.plain.address}` },
  strange: { origin: 'https://strange.test', connectTo: world.strange.address },
  misnamed: { origin: 'https://misnamed.test', connectTo: world.secure.address },
  pinned: {
    origin: 'https://pinned.test',
    connectTo: world.strange.address,
    ca: world.strangeTls.caFile,
    inspect: false,
  },
});
const options = (more) =>
  world.stackOptions({
    targets: { ...targets(), ...more },
    sandbox: { bubblewrap: { expose: [`${ROOT}node_modules/ws`] } },
  });
const stack = useStack(() => ({
  ...options(),
  env: { ...options().env, NODE_TLS_REJECT_UNAUTHORIZED: '0' },
}));

const status = (request) => `curl -s -o /dev/null -w '%{http_code} ' ${request}`;
const statuses = async (allow, requests, more) => {
  const observation = await stack().execute(
    allowing(allow, `${requests.map(status).join('\n')}; true`, more),
  );
  return { ...observation, codes: observation.result.stdout.text.trim().split(' ').map(Number) };
};
const seen = () => [...world.plain.seen, ...world.secure.seen].map(({ method, url }) => `${method} ${url}`);
const eventsOf = async ({ operationId }) => (await stack().client.record(operationId)).egress;

describe('tickets', () => {
  test.each([
    [['shop:read'], ['sandbox', 'shop'], ['shop:read'], 'low'],
    [['GET shop/orders/*', 'npm'], ['npm', 'sandbox', 'shop'], ['npm:read', 'shop:read'], 'low'],
    [['shop'], ['sandbox', 'shop'], ['shop:read', 'shop:write'], 'medium'],
    [['GET *.example.test'], ['internet', 'sandbox'], ['internet:read'], 'low'],
    [
      ['docs.example.test', 'pypi:scripts'],
      ['internet', 'pypi', 'sandbox'],
      ['internet:read', 'internet:write', 'pypi:read', 'pypi:scripts'],
      'medium',
    ],
  ])('%j sets the targets, scopes and risk', async (allow, targets, scopes, risk) => {
    const { authorizationTicket } = await stack().ticketed(allowing(allow, 'true'));
    expect(decodeJwt(authorizationTicket)).toMatchObject({
      targets,
      scopes: [...scopes, 'sandbox:exec'].sort(),
      risk,
    });
  });

  test('a write of high risk needs an approval, though a read of the same target does not', async () => {
    expect(await stack().execute(allowing(['bank'], 'true'))).toMatchObject({
      status: 'rejected',
      error: { code: 'approval_required' },
    });
    expect((await stack().execute(allowing(['bank:read'], 'true'))).status).toBe('completed');
  });

  test.each([
    ['shpo', /allow\[0\]: there is no target "shpo". Use one of shop, /],
    ['*', /allow\[0\]: for every public host, use mode: audited/],
    ['a.test, b.test', /an entry of its own/],
    ['FETCH a.test', /"FETCH" is not one of GET/],
    ['a.test/x?y=1', /without its query/],
    ['ssh://a.test', /only HTTP and HTTPS/],
    ['POST npm', /a registry is allowed whole/],
  ])('the rule %j is refused with its cause', async (rule, message) => {
    await expect(stack().execute(allowing([rule], 'true'))).rejects.toMatchObject({
      code: 'invalid_request',
      message: expect.stringMatching(message),
    });
  });
});

describe('targets', () => {
  test('a ticket for reading cannot write, however the write is dressed', async () => {
    const { codes, blocked } = await statuses(
      ['shop:read'],
      [
        'https://shop.test/a',
        '-d q https://shop.test/search',
        '-d x https://shop.test/orders',
        '-X DELETE https://shop.test/a',
        "-H 'X-HTTP-Method-Override: DELETE' https://shop.test/a",
        "'https://shop.test/a?_method=delete'",
        '--path-as-is -d x https://shop.test/search/../orders',
        "'https://shop.test/orders/info/refs?service=git-upload-pack'",
        "-H 'Content-Type: application/x-git-upload-pack-request' -d x https://shop.test/orders/git-upload-pack",
      ],
    );
    expect(codes).toEqual([200, 200, 403, 403, 403, 403, 403, 200, 403]);
    expect(blocked).toEqual([{ host: 'shop.test', reason: 'read_only', allow: 'shop', count: 6 }]);
    expect(seen()).toEqual(['GET /a', 'POST /search', 'GET /orders/info/refs?service=git-upload-pack']);
  });

  test('no second request can ride in a body, and the Host header chooses nothing', async () => {
    const hidden = "$'DELETE /orders HTTP/1.1\\r\\nHost: shop.test\\r\\n\\r\\n'";
    const { codes } = await statuses(
      ['shop:read'],
      [
        `-X GET -H 'Connection: content-length' -d ${hidden} https://shop.test/a`,
        `-X GET -H 'Transfer-Encoding: chunked' -d ${hidden} https://shop.test/b`,
        "-H 'Host: admin.test' https://shop.test/c",
      ],
    );
    expect([codes, seen()]).toEqual([
      [200, 200, 200],
      ['GET /a', 'GET /b', 'GET /c'],
    ]);
    expect(world.secure.seen).toMatchObject([
      { body: expect.stringMatching(/^DELETE/) },
      {},
      { headers: { host: 'shop.test' } },
    ]);
  });

  test('a target is reached only by its name, and only at its origin', async () => {
    const byHost = await statuses(
      ['*.test', 'git.test'],
      ['-d x https://git.test/pay', '-d x http://git.test/pay'],
    );
    expect(byHost.blocked).toMatchObject([
      { allow: 'bank:read' },
      { detail: expect.stringContaining('the target bank') },
    ]);
    expect((await statuses(['shop'], ['http://shop.test/', 'http://shop.test:443/'])).codes).toEqual([
      403, 403,
    ]);
    expect([seen(), world.company.asked]).toEqual([[], []]);
  });

  test('a target may be private, by name or by address, and is then dialled directly', async () => {
    const { codes } = await statuses(
      ['intranet', 'local'],
      [`http://intranet.test:${world.plain.port}/a`, `http://${world.plain.address}/b`],
    );
    expect([codes, seen(), world.company.asked]).toEqual([[200, 200], ['GET /a', 'GET /b'], []]);
  });

  test('the certificate of the other side is always verified, whatever the client and the worker are told', async () => {
    const { codes, warnings } = await statuses(
      ['strange', 'misnamed'],
      ['-k https://strange.test/', '-k https://misnamed.test/'],
    );
    expect(codes).toEqual([502, 502]);
    expect(warnings).toEqual([
      expect.stringMatching(/^strange.test: .*certificate/),
      expect.stringMatching(/^misnamed.test: .*altnames/),
    ]);
    expect([world.strange.seen, seen()]).toEqual([[], []]);
  });

  test('a probe may read and never write', async () => {
    const observation = await stack().execute(
      allowing(['shop'], 'true', {
        expectedEvidence: [
          succeeds('curl -f https://shop.test/a'),
          succeeds('curl -f -d x https://shop.test/b'),
        ],
      }),
    );
    expect(observation).toMatchObject({
      evidence: [{ passed: true }, { passed: false }],
      blocked: [{ reason: 'read_only' }],
    });
    expect(seen()).toEqual(['GET /a']);
  });
});

describe('public hosts', () => {
  test('host, wildcard, port, method and path each narrow a rule', async () => {
    const { codes, blocked } = await statuses(
      ['GET docs.example.test/guide/*', 'POST *.example.test:8080'],
      [
        'https://docs.example.test/guide/a/b?x=1',
        '-I https://DOCS.example.test./guide/c',
        '-d x http://cdn.example.test:8080/d',
        'https://docs.example.test/guidebook',
        'https://docs.example.test/guide/..%2Fadmin',
        '-d x https://docs.example.test/guide/a',
        '-d x http://cdn.example.test/d',
        '-d x http://example.test:8080/d',
      ],
    );
    expect(codes).toEqual([200, 200, 200, 403, 403, 403, 403, 403]);
    expect(seen().sort()).toEqual(['GET /guide/a/b?x=1', 'HEAD /guide/c', 'POST /d']);
    expect(blocked.map(({ allow }) => allow)).toEqual([
      'GET docs.example.test',
      'docs.example.test',
      'cdn.example.test',
      'example.test:8080',
    ]);
  });

  test('TLS is opened only where a rule must see inside', async () => {
    const issuers = ['docs.example.test', 'cdn.example.test', 'pinned.test', 'shop.test']
      .map((host) => `curl -sv https://${host}/ 2>&1 | grep -o 'issuer: .*'`)
      .join('\n');
    const { result } = await stack().execute(
      allowing(['docs.example.test', 'GET cdn.example.test', 'pinned', 'shop'], issuers),
    );
    expect(result.stdout.text.match(/CN=.*/g)).toEqual([
      'CN=site ca',
      'CN=Writ proxy authority',
      'CN=strange ca',
      'CN=Writ proxy authority',
    ]);
  });

  test('a tunnel to one host cannot ask for another', async () => {
    const { blocked } = await statuses(
      ['docs.example.test'],
      ['--connect-to other.test:443:docs.example.test:443 https://other.test/'],
    );
    expect([blocked, seen()]).toMatchObject([[{ host: 'docs.example.test', reason: 'name_mismatch' }], []]);
  });

  test("no rule leads to the host's loopback, by name or in any spelling of its address", async () => {
    const { port } = world.plain;
    const before = world.plain.connections();
    const hosts = [
      'inside.example.test',
      '127.0.0.1',
      '2130706433',
      '0x7f.1',
      '[::ffff:127.0.0.1]',
      'localhost',
    ];
    const command = hosts
      .flatMap((host) => ['', '-p'].map((flag) => `curl -s ${flag} --noproxy '' 'http://${host}:${port}/'`))
      .join('\n');
    for (const network of [
      { mode: 'audited' },
      { mode: 'allowlist', allow: [`*.example.test:${port}`, `127.0.0.0/8:${port}`] },
    ]) {
      const events = await eventsOf(await stack().execute(shell(command, { environment: { network } })));
      expect(events).toHaveLength(2 * hosts.length);
      // One of these is the origin of the target `local`, and is refused as that.
      expect(new Set(events.map(({ blocked, rule }) => `${blocked} ${rule}`))).toEqual(
        new Set(['private_address undefined', 'not_allowed local:read']),
      );
    }
    expect(world.plain.connections()).toBe(before);
  });

  test('a name that is not allowed is not even looked up', async () => {
    await statuses(
      ['docs.example.test'],
      ['http://stolen-data.other.test/', 'https://stolen-data.other.test/'],
    );
    expect([world.names.asked, world.company.asked]).toEqual([[], []]);
  });

  test('audited reaches any public host through the company proxy, and records each request without its query', async () => {
    const command =
      "curl -s 'https://other.test/a?token=1' http://other.test/b; curl -s --http2 -d x http://docs.example.test/c";
    const observation = await stack().execute(
      shell(command, { environment: { network: { mode: 'audited' } } }),
    );
    expect(observation.result.stdout.text).toBe('ok\nok\nok\n');
    expect(await stack().client.record(observation.operationId)).toMatchObject({
      manifest: { network: 'audited' },
      egress: ['https://other.test/a', 'http://other.test/b', 'http://docs.example.test/c'].map((url) => ({
        url,
        status: 200,
        by: 'action',
      })),
    });
    expect(world.company.asked).toEqual([
      'CONNECT other.test:443',
      'GET http://other.test/b',
      'POST http://docs.example.test/c',
    ]);
    expect(JSON.stringify(world.secure.seen)).not.toContain('proxy-');
  });
});

describe('streams and limits', () => {
  test('each side sees a body before it has ended', async () => {
    world.routes['/talk'] = async (request, response) => {
      response.write(`heard ${(await once(request, 'data'))[0]}`);
      request.on('end', () => response.end('bye\n')).resume();
    };
    const program = `const request = require('https').request('https://shop.test/talk', { method: 'POST' }, (answer) =>
      answer.once('data', () => request.end()).pipe(process.stdout));
      request.write('one\\n');`;
    const { result } = await stack().execute(
      allowing(['shop'], 'node talk.js', { environment: { workspace: { files: { 'talk.js': program } } } }),
    );
    expect(result.stdout.text).toBe('heard one\nbye\n');
  });

  test('a WebSocket carries text, bytes and its close code, and counts as a write', async () => {
    const program = `const socket = new (require('${ROOT}node_modules/ws'))('wss://shop.test/echo', ['chat'], { agent: require('https').globalAgent });
      socket.on('open', () => { socket.send('hello'); socket.send(Buffer.alloc(3e6)); });
      socket.on('message', (data, binary) => { console.log(socket.protocol, binary, data.length); if (binary) socket.close(4001); });
      socket.on('close', (code) => console.log(code)).on('error', (error) => console.log(error.message));`;
    const run = (rule) =>
      stack().execute(
        allowing([rule], 'node talk.js', { environment: { workspace: { files: { 'talk.js': program } } } }),
      );
    const observation = await run('shop');
    expect(observation.result.stdout.text).toBe('chat false 5\nchat true 3000000\n4001\n');
    expect(await eventsOf(observation)).toMatchObject([
      { status: 101, sentBytes: expect.toSatisfy((bytes) => bytes > 3e6) },
    ]);
    expect((await run('shop:read')).blocked).toMatchObject([{ reason: 'read_only' }]);
  });

  test.each([
    ['a download', 'curl -s https://shop.test/endless | wc -c'],
    ['a tunnel', 'curl -s https://docs.example.test/endless | wc -c'],
    ['an upload', 'yes | curl -s -T - https://shop.test/sink > /dev/null; echo 0'],
  ])('%s ends at the byte budget', async (_, command) => {
    let received = 0;
    world.routes['/endless'] = (_, response) => {
      for (let count = 0; count < 200; count++) response.write(Buffer.alloc(100_000));
    };
    world.routes['/sink'] = (request) =>
      request.on('data', ({ length }) => {
        received += length;
      });
    const observation = await stack().execute(
      allowing(['shop', 'docs.example.test'], command, { resourceBudget: { egressMb: 2 } }),
    );
    expect(observation.blocked).toMatchObject([
      { reason: 'budget_exceeded', detail: expect.stringContaining('egressMb') },
    ]);
    // The cut also takes what the target has not read yet.
    const least = command.includes('/sink') ? 0 : 1e6;
    expect(Number(observation.result.stdout.text) + received).toSatisfy(
      (bytes) => bytes > least && bytes <= 2 ** 21,
    );
  });

  test('the bandwidth limit is shared by all connections', async () => {
    world.routes['/half'] = (_, response) => response.end(Buffer.alloc(2 ** 19));
    const command = 'for n in 1 2 3 4; do curl -s https://shop.test/half | wc -c & done; wait';
    const observation = await stack().execute(
      allowing(['shop'], command, { resourceBudget: { egressMbPerSecond: 1 } }),
    );
    expect(observation.result.stdout.text).toBe('524288\n'.repeat(4));
    // A floor that the limit itself sets: a slow machine only takes longer.
    expect((await stack().client.record(observation.operationId)).usage.wallMs).toBeGreaterThan(1800);
  });

  test.each([
    ['in chunks', {}],
    ['with a large length', { 'Content-Length': 50_000_000 }],
  ])('an answer %s that breaks off is not passed off as whole', async (_, headers) => {
    world.routes['/broken'] = (_, response) =>
      response.writeHead(200, headers).write(Buffer.alloc(3e6), () => response.destroy());
    const observation = await stack().execute(
      allowing(['local'], `curl -s -o /dev/null http://${world.plain.address}/broken`),
    );
    expect(observation).toMatchObject({
      error: { code: 'exit_nonzero' },
      warnings: [expect.stringContaining('127.0.0.1: ')],
    });
  });

  test('a large answer arrives whole for a slow reader, and a client that hangs up ends it without a warning', async () => {
    const bytes = randomBytes(40_000_000);
    world.routes['/large'] = (_, response) => response.end(bytes);
    const url = `http://${world.plain.address}/large`;
    const command = `curl -s --limit-rate 40M ${url} ${url} | sha256sum; curl -s ${url} | head -c 1 > /dev/null; curl -s https://shop.test/large | head -c 1 > /dev/null; sleep 0.3`;
    const observation = await stack().execute(allowing(['local', 'shop'], command));
    expect([observation.result.stdout.text, observation.warnings]).toEqual([
      `${digest('sha256', Buffer.concat([bytes, bytes]))}  -\n`,
      undefined,
    ]);
  });

  test('pipelined requests go one at a time, and a flood of them loses its connection', async () => {
    const send = (count) => `exec 3<>/dev/tcp/127.0.0.1/3127
      for n in $(seq ${count}); do printf 'GET http://docs.example.test/%s HTTP/1.1\\r\\n\\r\\n' $n; done > all; cat all >&3`;
    const few = await stack().execute(allowing(['docs.example.test'], `${send(3)}; grep -c -m 3 ^ok <&3`));
    expect([few.result.stdout.text, seen()]).toEqual(['3\n', ['GET /1', 'GET /2', 'GET /3']]);
    await stack().execute(allowing(['docs.example.test'], `${send(2000)}; cat <&3`));
    expect(seen().length).toBeLessThan(40);
  });

  test('an odd answer is passed on or reported, and never waited for', async () => {
    world.routes['/cookies'] = (_, response) => response.setHeader('Set-Cookie', 'x'.repeat(30_000)).end();
    world.routes['/switch'] = (_, response) =>
      response.writeHead(101, { Connection: 'Upgrade', Upgrade: 'other' }).flushHeaders();
    const upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' https://shop.test/no-socket";
    expect(
      (await statuses(['shop'], ['https://shop.test/cookies', 'https://shop.test/switch', upgrade])).codes,
    ).toEqual([200, 502, 400]);
  });

  test('malformed requests get an answer or an end, and the proxy goes on', async () => {
    const lines = [
      'GET / HTTP/1.1',
      'nonsense',
      'CONNECT shop.test HTTP/1.1',
      'CONNECT a@shop.test:443 HTTP/1.1',
      'GET ftp://shop.test/ HTTP/1.1',
    ];
    const command = lines
      .map((line) => `exec 3<>/dev/tcp/127.0.0.1/3127; printf '${line}\\r\\n\\r\\n' >&3; head -c 13 <&3`)
      .join('\n');
    const { result } = await stack().execute(allowing(['shop'], `${command}\ncurl -s https://shop.test/`));
    expect(result.stdout.text).toBe(`${'HTTP/1.1 400 '.repeat(lines.length)}ok\n`);
  });
});

describe('the command line', () => {
  test('a block says which rule would allow it, and `egress suggest` gives a list under which all passes', async () => {
    const command =
      'curl -sf http://docs.example.test/; curl -sf https://shop.test/; curl -sf -d x https://shop.test/; curl -sf https://other.test/';
    const first = await stack().cli([
      'run',
      '--id',
      'traced',
      '--allow',
      'shop:read',
      '--allow',
      '*.example.test',
      '--',
      command,
    ]);
    expect(first.stderr).toContain('blocked other.test (not_allowed). The rule "other.test" would allow it.');
    const { stdout } = await stack().cli(['egress', 'suggest', 'traced']);
    expect(stdout).toMatch(/"other.test" # was blocked/);
    const { network } = parse(stdout);
    expect(network).toEqual({
      mode: 'allowlist',
      allow: ['GET docs.example.test', 'shop:read', 'other.test', 'shop'],
    });
    expect(await stack().execute(shell(command, { environment: { network } }))).toMatchObject({
      blocked: [],
      result: { stdout: { text: 'ok\n'.repeat(4) } },
    });
    expect(JSON.parse((await stack().cli(['egress', 'log', 'traced'])).stdout)).toHaveLength(4);
  });
});

describe('a change to writ.yaml', () => {
  const reconfigure = async (more) => {
    stack().configure(options(more).config);
    await stack().up();
  };

  test("not even a target leads to Writ's own ports", async () => {
    const { url, temporal } = stack().status;
    await reconfigure({
      gateway: { origin: 'http://gateway.test', connectTo: new URL(url).host },
      engine: { origin: `http://intranet.test:${new URL(temporal.ui).port}` },
    });
    const { codes, blocked } = await statuses(
      ['gateway', 'engine'],
      ['http://gateway.test/healthz', `http://intranet.test:${new URL(temporal.ui).port}/`],
    );
    expect([codes, blocked]).toMatchObject([
      [403, 403],
      [{ reason: 'forbidden_address' }, { reason: 'forbidden_address' }],
    ]);
  });

  test('a risk that is raised stops a ticket from before, also one at work, and a finished operation still answers', async () => {
    const [done, unused] = [
      await stack().ticketed(allowing(['shop', 'local'], 'true')),
      await stack().ticketed(allowing(['shop'], 'true')),
    ];
    const first = await stack().execute(done);
    const running = await stack().begin(
      'curl -sfo /dev/null -d x https://shop.test/first; echo begun; while curl -sfo /dev/null https://shop.test/loop; do sleep 0.1; done; sleep 12; curl -s -d x https://shop.test/late',
      {
        environment: { network: { mode: 'allowlist', allow: ['shop'] } },
      },
    );
    // The loop only reads: a write that the restart cut off would put the command in doubt.
    expect(seen()).toContain('POST /first');
    await reconfigure({ shop: { ...targets().shop, risk: { write: 'high' } }, local: undefined });
    expect((await stack().execute(unused)).error.code).toBe('ticket_mismatch');
    expect(await stack().execute(done)).toEqual(first);
    expect((await stack().client.wait(running)).error.code).toBe('exit_nonzero');
    expect(seen()).not.toContain('POST /late');
  });

  test.each([
    [{ origin: 'shop.test' }, /targets.bad.origin: must be an http/],
    [{ origin: 'https://shop.test/api' }, /only a scheme, a host and a port/],
    [{ origin: 'https://me:pw@shop.test' }, /must not hold a login/],
    [{ origin: 'https://a.test', connectTo: '127.0.0.1' }, /connectTo: must be host:port/],
    [{ origin: 'https://a.test', headers: { Key: ['$', '{secrets:key}'].join('') } }, /not of the form/],
    [{ origin: 'https://a.test', ca: 'missing.pem' }, /ca: ENOENT/],
    [{ origin: 'https://a.test', reads: ['/search'] }, /a method and a path/],
  ])('the target %j is refused with its cause', async (bad, message) => {
    stack().configure(options({ bad }).config);
    expect(await stack().cli(['up'])).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
  });
});
