import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { quote } from '../../../dist/channels/command-fields.js';
import { background, toProcess } from '../environments.js';
import { eventually } from '../processes.js';
import { shell, workspace } from '../stack.js';
import { onLoopback } from './sites.js';
import { allowing, secretNamed, useWorld } from './world.js';

export const TOKEN = 'token-that-only-the-proxy-has';
/** With no variables, curl knows of no proxy, and trusts only the system's certificates. */
export const CURL = 'env -i curl -sS -m 20';
const lookUp = (name) => `python3 -c "import socket; print(socket.gethostbyname('${name}'))" 2>/dev/null`;
const resolves = (name) => `{ ${lookUp(name)} || { [ -z "$BASH" ] && nslookup -type=a ${name}; }; }`;
/** Runs a script that has a TCP connection to HOST/PORT as its descriptor 3. A shell other than bash is BusyBox's. */
export const overTcp = (where, script) =>
  `if [ -n "$BASH" ]; then (exec 3<>/dev/tcp/${where} && ${script}); else nc ${where.replace('/', ' ')} -e sh -c ${quote(`exec 3<&0 <&- >&9; ${script}`)} 9>&1; fi`;
/** Prints the server's greeting, sends a line, and prints the reply. */
export const talk = (line, where = 'echo.test/7000') =>
  overTcp(where, `read -r a <&3 && echo ${line} >&3 && read -r b <&3 && echo "$a $b"`);
export const network = (...allow) => ({ network: { mode: allow.length > 0 ? 'allowlist' : 'none', allow } });

export const useTransparentWorld = () =>
  useWorld(async (world) => {
    const seen = [];
    const server = createServer((socket) => {
      socket.write('hello\n');
      socket.on('data', (bytes) => seen.push(String(bytes).trim())).pipe(socket);
    });
    world.echo = { ...(await onLoopback(server)), seen };
  });

export const pathsAt = (site) => site.seen.map(({ url }) => url);

export function transparentOptions(world, sandbox) {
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
    sandbox,
  });
}

async function eventsOf(stack, { operationId }) {
  const { egress } = await stack().client.record(operationId);
  return egress.map(({ method, url, blocked }) => [method, url, blocked].join(' ').trim());
}

/** The tests whose way through the network depends on whether the provider redirects packets. */
export function testRouting({ world, stack, create, isRedirected, runsApproved = true }) {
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

  test('background processes keep their own rules through a restart of the worker', async () => {
    const env = await create(network('shop', 'docs', 'echo'));
    const start = async (...allow) => {
      const loop =
        'echo ready; while read -r line; do (eval "$line") 2>&1; printf "done %s\\n" "$line"; done';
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
    await tell(ids.shop, `until ${resolves('shop.test')}; do sleep 0.1; done`);
    await tell(ids.docs, `until ${resolves('other.test')}; do sleep 0.1; done`);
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

  // A container refuses an approved action in an environment, as test/stack/docker-environments.test.js shows.
  if (runsApproved)
    test("no other command gets an approved one's access, even with its proxy variable and addresses", async () => {
      const agent = stack().clientWith(await stack().client.createToken('runtime', 'agent'));
      const person = stack().clientWith(await stack().client.createToken('approver', 'on-call'));
      const approved = async (request) => {
        await person.approvals.approve((await agent.submit(request)).error.approvalId);
        return agent.submit({ ...request, authorizationTicket: await agent.issueTicket(request) }, '60s');
      };
      const id = `e${Date.now()}`;
      const within = (request, ...allow) => ({ ...request, environment: { id, ...network(...allow) } });
      const creation = {
        actionType: 'environment',
        actionPayload: { op: 'create' },
        operationId: `${id}-new`,
      };
      await approved(within(creation, 'bank', 'docs'));
      const holds = `echo "$HTTPS_PROXY" > login; ${lookUp('git.test')} > address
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

/** Prints the status of each URL, or the class of the error. */
export const JAVA_CLIENT = `class Get { public static void main(String[] urls) { for (String url : urls) try {
  System.out.println(((java.net.HttpURLConnection) java.net.URI.create(url).toURL().openConnection()).getResponseCode());
} catch (Exception error) { System.out.println(error.getClass().getSimpleName()); } } }`;
