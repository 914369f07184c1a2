import { beforeAll, expect, test } from 'vitest';
import { code, useEnvironments } from '../support/environments.js';
import {
  CURL,
  network,
  overTcp,
  pathsAt,
  TOKEN,
  talk,
  testRouting,
  transparentOptions,
  useTransparentWorld,
} from '../support/network/transparent.js';
import { allowing } from '../support/network/world.js';
import { onEveryProvider } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';

const world = useTransparentWorld();

onEveryProvider(
  (stack, name) => {
    const create = useEnvironments(stack);
    beforeAll(() => stack().client.setSecret('token', TOKEN));
    // test/stack/transparent-network.test.js runs these on bubblewrap, with each way of redirecting.
    if (!name.startsWith('bubblewrap'))
      testRouting({ world, stack, create, isRedirected: false, runsApproved: false });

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
      const { warnings = [], ...rest } = await env.execute(
        shell(
          `for n in $(seq 10); do ${overTcp('echo.test/7000', 'echo hasty >&3')}; done; ${talk('patient')}`,
        ),
      );
      expect(world.echo.seen, JSON.stringify(rest)).toContain('patient');
      const isReported = warnings.some((warning) => /^echo.test: .*did not send them/.test(warning));
      expect(isReported).toBe(world.echo.seen.length < 11);
    });

    test('bytes are sent although their sender then resets the connection', async () => {
      // A close with the server's greeting unread is a reset.
      const late = overTcp('echo.test/7000', 'read -r -n 1 _ <&3 && echo late >&3');
      await stack().execute(allowing(['echo'], `for n in $(seq 20); do ${late}; done; ${talk('patient')}`));
      await expect.poll(() => world.echo.seen.toSorted()).toEqual([...Array(20).fill('late'), 'patient']);
    });

    test('a tcp target is also reached through the proxy, by CONNECT', async () => {
      const command = overTcp(
        '127.0.0.1/3127',
        `printf 'CONNECT echo.test:7000 HTTP/1.1\\r\\n\\r\\ntunnelled\\n' >&3; head -4 <&3 | tail -2`,
      );
      expect((await stack().execute(allowing(['echo'], command))).result.stdout.text).toBe(
        'hello\ntunnelled\n',
      );
    });

    test("an allowed name's address leads to no other host", async () => {
      const command = `${CURL} -H 'Host: elsewhere.test' http://docs.example.test/
      ${CURL} --connect-to ::docs.example.test: https://elsewhere.test/`;
      const observation = await stack().execute(allowing(['docs.example.test'], command));
      expect(observation.blocked.map(({ allow }) => allow)).toEqual(['GET elsewhere.test', 'elsewhere.test']);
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
        await stack().execute(
          allowing(['docs.example.test'], 'node ask.js', workspace({ 'ask.js': program })),
        ),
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

    test('a target that is given by a loopback address is reached, beside one with an outside address', async () => {
      const { result } = await stack().execute(
        allowing(['numbered', 'distant'], `${CURL} http://127.0.0.9:4200/numbered`),
      );
      expect([result.stdout.text, pathsAt(world.plain)]).toEqual(['ok\n', ['/numbered']]);
    });

    test("a readiness check, which shares the environment's loopback, has the network too", async () => {
      const readiness = [succeeds(`${CURL} -f http://other.test:3000/ready`)];
      await create({ ...network('docs'), readiness });
      expect(pathsAt(world.plain)).toEqual(['/ready']);
    });

    test("in an environment, many connections at once each get their cell's network", async () => {
      const env = await create(network('docs'));
      const many = `(await Promise.all(Array.from({ length: 30 }, () => fetch('http://other.test:3000/').then((answer) => answer.ok)))).filter(Boolean).length`;
      const { result } = await env.execute(code('javascript', many));
      expect(result.value, result.stderr.text).toBe(30);
    });
  },
  () => transparentOptions(world),
);
