import { beforeAll, expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import {
  CURL,
  JAVA_CLIENT,
  network,
  pathsAt,
  TOKEN,
  talk,
  testRouting,
  transparentOptions,
  useTransparentWorld,
} from '../support/network/transparent.js';
import { allowing } from '../support/network/world.js';
import { findServer, isRoot } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

// What only bubblewrap's network does. test/conformance/transparent-network.test.js has the rest.

const world = useTransparentWorld();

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
    const stack = useStack(() => ({
      ...transparentOptions(world, { provider: 'bubblewrap', bubblewrap: { redirect } }),
      asNobody,
    }));
    const create = useEnvironments(stack);
    beforeAll(() => stack().client.setSecret('token', TOKEN));
    testRouting({ world, stack, create, isRedirected: redirect !== 'none' });

    test("a target that is given by its address is reached, and an outside address becomes the sandbox's own", async () => {
      const command = `${CURL} http://127.0.0.9:4200/numbered; grep -A1 -m1 192.0.2.9 /proc/net/fib_trie`;
      const { result } = await stack().execute(allowing(['numbered', 'distant'], command));
      expect(result.stdout.text).toMatch(/^ok\n.*192\.0\.2\.9\n.*host LOCAL\n$/);
      expect(pathsAt(world.plain)).toEqual(['/numbered']);
    });

    if (redirect === 'nft') testOnce(stack, create);
  });
}

function testOnce(stack, create) {
  test.each([
    ['another target on its host', 7001, 'guarded'],
    ['another port of its host', 7002, 'echo.test:7002'],
  ])('beside a tcp target, %s is refused and listed', async (_, port, allow) => {
    const before = world.echo.connections();
    expect(await stack().execute(allowing(['echo'], talk('x', `echo.test/${port}`)))).toMatchObject({
      status: 'failed',
      blocked: [{ host: 'echo.test', reason: 'not_allowed', allow }],
    });
    expect(world.echo.connections()).toBe(before);
  });

  test("another port of an allowed name's address is refused and listed", async () => {
    const { blocked } = await stack().execute(
      allowing(['docs.example.test'], `${CURL} http://docs.example.test:8080/`),
    );
    expect(blocked).toMatchObject([{ allow: 'docs.example.test:8080' }]);
    expect([world.names.asked, world.company.asked]).toEqual([[], []]);
  });

  test("in an environment, Java gets its action's network", async () => {
    const env = await create({ ...network('shop'), workspace: { files: { 'Get.java': JAVA_CLIENT } } });
    expect(
      await env.execute(shell('java Get.java https://shop.test/java https://elsewhere.test/')),
    ).toMatchObject({
      result: { stdout: { text: '200\nUnknownHostException\n' } },
      blocked: [{ host: 'elsewhere.test', reason: 'not_allowed' }],
    });
  });
}
