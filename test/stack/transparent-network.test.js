import { createServer } from 'node:net';
import { beforeAll, expect, test } from 'vitest';
import { background, code, toProcess, useEnvironments } from '../support/environments.js';
import { onLoopback } from '../support/network/sites.js';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { eventually, findServer, isRoot } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';

const TOKEN = 'token-that-only-the-proxy-has';
/** With no variables, curl knows of no proxy, and trusts only the system's certificates. */
const CURL = 'env -i curl -sS -m 20';
/** Prints the server's greeting, sends a line, and prints the reply. */
const talk = (line, where = 'echo.test/7000') =>
  `exec 3<>/dev/tcp/${where} && read -r a <&3 && echo ${line} >&3 && read -r b <&3 && echo "$a $b"`;
const network = (...allow) => ({ network: { mode: allow.length > 0 ? 'allowlist' : 'none', allow } });

const world = useWorld(async (world) => {
  const seen = [];
  const server = createServer((socket) => {
    socket.write('hello\n');
    socket.on('data', (bytes) => seen.push(String(bytes).trim())).pipe(socket);
  });
  world.echo = { ...(await onLoopback(server)), seen };
});
const pathsAt = (site) => site.seen.map(({ url }) => url);

function options(redirect) {
  const echo = (port, more) => ({ tcp: `echo.test:${port}`, connectTo: world.echo.address, ...more });
  return world.stackOptions({
    targets: {
      shop: {
        origin: 'https://shop.test',
        connectTo: world.secure.address,
        headers: { Authorization: `Bearer ${secretNamed('token')}` },
      },
      bank: { origin: 'https://git.test', connectTo: world.secure.address, risk: { write: 'high' } },
      docs: { origin: 'http://other.test:3000', connectTo: world.plain.address },
      local: { origin: 'http://localhost:4100', connectTo: world.plain.address },
      numbered: { origin: 'http://127.0.0.9:4200', connectTo: world.plain.address },
      distant: { origin: 'http://192.0.2.9', connectTo: world.plain.address },
      echo: echo(7000),
      guarded: echo(7001, { onlyCapabilities: true }),
    },
    sandbox: { provider: 'bubblewrap', bubblewrap: { redirect } },
  });
}

const needs = (program) => (findServer('', program) ? undefined : 'needs `npm run setup -- --for-tests`');
const setups = [
  { name: 'with nftables', redirect: 'nft', obstacle: needs('nft') },
  {
    name: 'with iptables, as an ordinary user',
    redirect: 'iptables',
    asNobody: isRoot,
    obstacle: needs('iptables-restore'),
  },
  { name: 'where packets cannot be redirected', redirect: 'none' },
];

for (const { name, redirect, asNobody, obstacle } of setups) {
  describeUnless(obstacle, name, () => {
    const stack = useStack(() => ({ ...options(redirect), asNobody }));
    const create = useEnvironments(stack);
    beforeAll(() => stack().client.setSecret('token', TOKEN));
    const context = { stack, create, isRedirected: redirect !== 'none' };
    dependsOnTheHost(context);
    if (redirect === 'nft') isTheSameEverywhere(context);
  });
}

async function eventsOf(stack, { operationId }) {
  const { egress } = await stack().client.record(operationId);
  return egress.map(({ method, url, blocked }) => [method, url, blocked].join(' ').trim());
}

function dependsOnTheHost({ stack, create, isRedirected }) {
  test('a tool that knows of no proxy gets the same rules, credentials and record', async () => {
    const command = `${CURL} https://shop.test/read; ${CURL} -d x https://shop.test/write
      ${CURL} http://other.test:3000/port; ${CURL} http://localhost:4100/local; ${CURL} http://docs.example.test/shared
      curl -sS --noproxy '*' https://docs.example.test/closed; ${talk('raw')}; ${CURL} https://secret.elsewhere.test/`;
    const observation = await stack().execute(
      allowing(['shop:read', 'docs', 'local', '*.example.test', 'echo'], command),
    );
    expect(observation.result.stdout.text).toMatch(
      /^ok\nWrit blocked this request \(read_only\).*\nok\nok\nok\nok\nhello raw\n$/,
    );
    expect(observation.blocked).toEqual([
      { host: 'shop.test', reason: 'read_only', allow: 'shop', count: 1 },
      { host: 'secret.elsewhere.test', reason: 'not_allowed', allow: 'secret.elsewhere.test', count: 1 },
    ]);
    expect([pathsAt(world.secure), pathsAt(world.plain), world.echo.seen]).toEqual([
      ['/read', '/closed'],
      ['/port', '/local', '/shared'],
      ['raw'],
    ]);
    expect(world.secure.seen[0].headers.authorization).toBe(`Bearer ${TOKEN}`);
    expect(new Set(world.names.asked)).toEqual(new Set(['docs.example.test']));
    expect(await eventsOf(stack, observation)).toEqual([
      'GET https://shop.test/read',
      'POST https://shop.test/write read_only',
      'GET http://other.test:3000/port',
      'GET http://localhost:4100/local',
      'GET http://docs.example.test/shared',
      'CONNECT https://docs.example.test',
      'CONNECT tcp://echo.test:7000',
      'DNS dns://secret.elsewhere.test not_allowed',
    ]);
  });

  test("the workload's servers get their ports, and the targets are still reached", async () => {
    const program = `(async () => {
      for (const port of [80, 443, 3000]) {
        const server = require('http').createServer((_, response) => response.end('mine')).listen(port);
        const get = () => fetch('http://localhost:' + port).then((answer) => answer.text());
        console.log(port, await require('events').once(server, 'listening').then(get, (error) => error.code));
      }
      for (const url of process.argv.slice(2)) console.log((await fetch(url)).status);
      process.exit();
    })()`;
    const files = workspace({ 'serve.js': program });
    const command = 'node serve.js https://shop.test/ http://other.test:3000/';
    const taken = isRedirected ? 'mine' : 'EADDRINUSE';
    expect((await stack().execute(allowing(['shop', 'docs'], command, files))).result.stdout.text).toBe(
      `80 mine\n443 ${taken}\n3000 ${taken}\n200\n200\n`,
    );
    expect((await stack().execute(shell('node serve.js', files))).result.stdout.text).toBe(
      '80 mine\n443 mine\n3000 mine\n',
    );
  });

  test("a target that is given by its address is reached, and an outside address becomes the sandbox's own", async () => {
    const command = `${CURL} http://127.0.0.9:4200/numbered; grep -A1 -m1 192.0.2.9 /proc/net/fib_trie`;
    const { result } = await stack().execute(allowing(['numbered', 'distant'], command));
    expect(result.stdout.text).toMatch(/^ok\n.*192\.0\.2\.9\n.*host LOCAL\n$/);
    expect(pathsAt(world.plain)).toEqual(['/numbered']);
  });

  test('background processes keep their own rules through a restart of the worker', async () => {
    const env = await create(network('shop', 'docs', 'echo'));
    const start = async (...allow) => {
      const loop = 'echo ready; while read -r line; do (eval "$line") 2>&1; echo "done $line"; done';
      return (await env.execute({ ...background(loop), environment: network(...allow) })).operationId;
    };
    const ids = { shop: await start('shop'), docs: await start('docs', 'echo'), none: await start() };
    const tell = async (id, line) => {
      await stack().execute(toProcess(id, 'write', { input: `${line}\n` }));
      let printed = '';
      await eventually(line, async () => {
        printed += (await stack().execute(toProcess(id, 'read', { waitMs: 5000 }))).result.stdout.text;
        return printed.includes(`done ${line}`);
      });
    };
    const tryAll = (round) =>
      Promise.all(
        Object.entries(ids).map(([who, id]) =>
          tell(
            id,
            `${CURL} https://shop.test/${who}${round}; ${CURL} http://other.test:3000/${who}${round}; ${talk(who + round)}`,
          ),
        ),
      );
    await tryAll(1);
    await stack().crash('worker');
    await tell(ids.shop, 'until getent hosts shop.test; do sleep 0.1; done');
    await tell(ids.docs, 'until getent hosts other.test; do sleep 0.1; done');
    await tryAll(2);
    expect([pathsAt(world.secure), pathsAt(world.plain), world.echo.seen]).toEqual([
      ['/shop1', '/shop2'],
      ['/docs1', '/docs2'],
      ['docs1', 'docs2'],
    ]);
    await stack().client.cancel(ids.docs);
    expect(await eventsOf(stack, { operationId: ids.docs })).toEqual(
      expect.arrayContaining(['GET http://other.test:3000/docs2', 'DNS dns://shop.test not_allowed']),
    );
  });

  test("no other command gets an approved one's access, even with its proxy login and addresses", async () => {
    const agent = stack().clientWith(await stack().client.createToken('runtime', 'agent'));
    const person = stack().clientWith(await stack().client.createToken('approver', 'on-call'));
    const approved = async (request) => {
      await person.approvals.approve((await agent.submit(request)).error.approvalId);
      return agent.submit({ ...request, authorizationTicket: await agent.issueTicket(request) }, '60s');
    };
    const id = `e${Date.now()}`;
    const within = (request, ...allow) => ({ ...request, environment: { id, ...network(...allow) } });
    const creation = { actionType: 'environment', actionPayload: { op: 'create' }, operationId: `${id}-new` };
    await approved(within(creation, 'bank', 'docs'));
    const holds = `echo "$HTTPS_PROXY" > login; getent hosts git.test | cut -d' ' -f1 > address
      ${CURL} -d x https://git.test/approved; touch ready; sleep 100`;
    await approved(within({ ...background(holds), operationId: `${id}-pay` }, 'bank'));

    const borrows = `until [ -e ready ]; do sleep 0.05; done
      ${CURL} -k -x "$(cat login)" -d x https://git.test/by-login
      ${CURL} -k --resolve "git.test:443:$(cat address)" -d x https://git.test/by-address`;
    const ruled = await agent.submit(within(shell(borrows), 'docs'), '60s');
    const bare = await agent.submit(within(shell(borrows)), '60s');
    expect(ruled.blocked).toEqual([
      { host: 'git.test', reason: 'not_allowed', allow: 'bank:read', count: 2 },
    ]);
    expect([bare.status, pathsAt(world.secure)]).toEqual(['failed', ['/approved']]);
  });
}

function isTheSameEverywhere({ stack, create }) {
  test('a tcp target counts as a write', async () => {
    const observation = await stack().execute(
      allowing(['echo'], talk('action'), { expectedEvidence: [succeeds(`! { ${talk('probe')}; }`)] }),
    );
    expect(observation).toMatchObject({ status: 'verified', blocked: [{ reason: 'read_only' }] });
    const { ticket, egress } = await stack().client.record(observation.operationId);
    expect([ticket.scopes, egress[0]]).toMatchObject([
      expect.arrayContaining(['echo:write']),
      { target: 'echo', writes: true, sentBytes: 7, receivedBytes: 13 },
    ]);
    expect(world.echo.seen).toEqual(['action']);
    for (const rule of ['echo:read', 'GET echo', 'echo/path'])
      expect(
        await stack()
          .execute(allowing([rule], 'true'))
          .then(
            ({ error }) => error,
            (error) => error,
          ),
      ).toMatchObject({
        code: 'invalid_request',
        message: expect.stringContaining('always counts as a write'),
      });
  });

  test.each([
    ['its name', ['docs'], 7000, { reason: 'not_allowed', allow: 'echo' }],
    [
      'its port, under a rule for the host',
      ['echo.test:7000'],
      7000,
      { reason: 'not_allowed', allow: 'echo' },
    ],
    ['another target on its host', ['echo'], 7001, { reason: 'not_allowed', allow: 'guarded' }],
    ['another port of its host', ['echo'], 7002, { reason: 'not_allowed', allow: 'echo.test:7002' }],
    ['onlyCapabilities', ['guarded'], 7001, { reason: 'only_capabilities' }],
  ])('a tcp target is refused and listed: %s', async (_, allow, port, block) => {
    const before = world.echo.connections();
    expect(await stack().execute(allowing(allow, talk('x', `echo.test/${port}`)))).toMatchObject({
      status: 'failed',
      blocked: [{ host: 'echo.test', ...block }],
    });
    expect(world.echo.connections()).toBe(before);
  });

  test('in an environment, bytes whose sender hangs up at once are either sent or reported', async () => {
    const env = await create(network('echo'));
    const { warnings = [] } = await env.execute(
      shell(`for n in $(seq 10); do echo hasty > /dev/tcp/echo.test/7000; done; ${talk('patient')}`),
    );
    expect(world.echo.seen).toContain('patient');
    const isReported = warnings.some((warning) => /^echo.test: .*did not send them/.test(warning));
    expect(isReported).toBe(world.echo.seen.length < 11);
  });

  test('a tcp target is also reached through the proxy, by CONNECT', async () => {
    const command = `exec 3<>/dev/tcp/127.0.0.1/3127; printf 'CONNECT echo.test:7000 HTTP/1.1\\r\\n\\r\\ntunnelled\\n' >&3; head -4 <&3 | tail -2`;
    expect((await stack().execute(allowing(['echo'], command))).result.stdout.text).toBe(
      'hello\ntunnelled\n',
    );
  });

  test("an allowed name's address leads to no other host or port", async () => {
    const command = `${CURL} -H 'Host: elsewhere.test' http://docs.example.test/
      ${CURL} --connect-to ::docs.example.test: https://elsewhere.test/; ${CURL} http://docs.example.test:8080/`;
    const observation = await stack().execute(allowing(['docs.example.test'], command));
    expect(observation.blocked.map(({ allow }) => allow)).toEqual([
      'GET elsewhere.test',
      'elsewhere.test',
      'docs.example.test:8080',
    ]);
    expect([world.names.asked, world.company.asked]).toEqual([[], []]);
  });

  test('the name server forwards no kind of query, and survives a malformed one', async () => {
    const program = `const dns = require('dns').promises;
      (async () => {
        const socket = require('dgram').createSocket('udp4');
        for (const bytes of ['', 'x', 'x'.repeat(600)]) await new Promise((sent) => socket.send(bytes, 53, dns.getServers()[0], sent));
        for (const [name, type] of [['data.elsewhere.test', 'TXT'], ['docs.example.test', 'TXT'], ['DOCS.example.test', 'A']])
          console.log(await dns.resolve(name, type).then((found) => found.length, (error) => error.code));
        process.exit();
      })()`;
    expect(
      await stack().execute(allowing(['docs.example.test'], 'node ask.js', workspace({ 'ask.js': program }))),
    ).toMatchObject({
      result: { stdout: { text: 'ENOTFOUND\nENODATA\n1\n' } },
      blocked: [{ host: 'data.elsewhere.test' }],
    });
    expect(world.names.asked).toEqual([]);
  });

  test('without a network a name is unknown, and Node has no preload with or without one', async () => {
    const command = `node -e "fetch('https://shop.test/').then((answer) => answer.status, (error) => error.cause.code).then((end) => console.log(end, process.env.NODE_OPTIONS))"`;
    expect((await stack().execute(shell(command))).result.stdout.text).toBe('ENOTFOUND undefined\n');
    expect((await stack().execute(allowing(['shop'], command))).result.stdout.text).toBe('200 undefined\n');
  });

  test("in an environment, Java, a cell and many connections at once each get their action's network", async () => {
    const java = `class Get { public static void main(String[] urls) { for (String url : urls) try {
      System.out.println(((java.net.HttpURLConnection) java.net.URI.create(url).toURL().openConnection()).getResponseCode());
    } catch (Exception error) { System.out.println(error.getClass().getSimpleName()); } } }`;
    const env = await create({ ...network('shop', 'docs'), workspace: { files: { 'Get.java': java } } });
    expect(
      await env.execute(shell('java Get.java https://shop.test/java https://elsewhere.test/')),
    ).toMatchObject({
      result: { stdout: { text: '200\nUnknownHostException\n' } },
      blocked: [{ host: 'elsewhere.test', reason: 'not_allowed' }],
    });
    const many = `(await Promise.all(Array.from({ length: 30 }, () => fetch('http://other.test:3000/').then((answer) => answer.ok)))).filter(Boolean).length`;
    const { result } = await env.execute(code('javascript', many));
    expect(result.value, result.stderr.text).toBe(30);
  });
}
