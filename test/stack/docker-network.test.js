import { cpSync, mkdirSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, inject, test } from 'vitest';
import { dockerAt, dockerObstacle, dockerSettings, importImage } from '../support/docker-engine.js';
import { background, isOpen, useEnvironments } from '../support/environments.js';
import { addBusybox, addLibraries } from '../support/images/programs.js';
import { JAVA_CLIENT } from '../support/network/transparent.js';
import { allowing, useWorld } from '../support/network/world.js';
import { mustRun } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import {
  browse,
  isOnServer,
  logIn,
  PASSWORD,
  placeOrder,
  startWebShop,
} from '../support/targets/web-shop.js';

// What only Docker's network does, and programs whose images the conformance suite does not have.

const JAVA_IMAGE = 'writ-test/java:1';
const BROWSER_IMAGE = 'writ-test/chromium:1';
const SHOP = 'https://shop.test';

const filesIn = async (folder, name) => (await mustRun(['find', folder, '-name', name])).trim().split('\n');
const copy = (root, path) =>
  cpSync(realpathSync(path), join(root, path), { recursive: true, dereference: true });

/** A Java runtime with a trust store of its own, like those of the makers' images. */
async function addJava(root) {
  await addBusybox(root);
  const home = join(root, 'opt/java');
  await mustRun(['jlink', '--add-modules', 'java.base,jdk.crypto.ec', '--output', home]);
  await addLibraries(root, [join(home, 'lib/server/libjvm.so'), join(home, 'lib/libzip.so')]);
  writeFileSync(join(root, 'Get.java'), JAVA_CLIENT);
  await mustRun(['javac', '--release', '17', join(root, 'Get.java')]);
}

async function addChromium(root) {
  await addBusybox(root);
  // NSS loads these by name, so `ldd` does not list them.
  const nss = await Promise.all(
    ['libsoftokn3.so', 'libfreebl*3.so'].map((name) => filesIn('/usr/lib', name)),
  );
  for (const path of [
    '/usr/lib/chromium',
    '/etc/fonts/fonts.conf',
    '/usr/share/fonts/truetype/dejavu',
    ...nss.flat(),
  ])
    copy(root, path);
  await addLibraries(root, ['/usr/lib/chromium/chromium', ...nss.flat()]);
}

describeUnless(dockerObstacle(), 'on Docker', () => {
  const world = useWorld(async (world) => {
    world.shop = await startWebShop(world.tls);
    const docker = dockerAt(inject('dockerSocket'));
    await Promise.all([
      importImage(docker, join(world.folder, 'java'), JAVA_IMAGE, addJava),
      importImage(docker, join(world.folder, 'chromium'), BROWSER_IMAGE, addChromium),
    ]);
  });
  const stack = useStack(() =>
    world.stackOptions({
      sandbox: dockerSettings(inject('dockerSocket')),
      browser: { image: BROWSER_IMAGE, program: '/usr/lib/chromium/chromium' },
      targets: {
        shop: { origin: SHOP, connectTo: world.shop.address, logins: ['shop-password'] },
        docs: { origin: 'http://other.test', connectTo: world.plain.address },
        forge: { origin: 'https://git.test', connectTo: world.secure.address },
      },
    }),
  );
  const create = useEnvironments(stack);
  beforeAll(() => stack().client.setSecret('shop-password', PASSWORD));

  test("Java reaches a target with no option, also beside the request's own options", async () => {
    const command = '/opt/java/bin/java -cp / Get https://git.test/java https://elsewhere.test/';
    for (const env of [{}, { JAVA_TOOL_OPTIONS: '-Xss2m' }]) {
      const request = allowing(['forge'], command, { environment: { imageRef: JAVA_IMAGE, env } });
      expect(await stack().execute(request)).toMatchObject({
        result: {
          stdout: { text: '200\nUnknownHostException\n' },
          stderr: { text: expect.stringContaining(env.JAVA_TOOL_OPTIONS ?? '') },
        },
        blocked: [{ host: 'elsewhere.test', reason: 'not_allowed' }],
      });
    }
    expect(world.secure.seen.map(({ url }) => url)).toEqual(['/java', '/java']);
  });

  test("OpenSSL finds the proxy's authority in the system's folder, also without a bundle", async () => {
    const program = `import ssl, urllib.request as u
print(u.build_opener(u.ProxyHandler({}), u.HTTPSHandler(context=ssl.create_default_context(capath='/etc/ssl/certs'))).open('https://git.test/').status)`;
    const { result } = await stack().execute(allowing(['forge'], `python3 -c "${program}"`));
    expect(result.stdout.text, result.stderr.text).toBe('200\n');
  });

  test("without a network, the trust store has the public authorities, and the worker's socket is out of reach", async () => {
    const command =
      'grep -c BEGIN /etc/ssl/certs/ca-certificates.crt; touch /etc/ssl/certs/x; ls /.writ-agent/private/worker';
    const { stdout, stderr } = (await stack().execute(shell(command))).result;
    expect(Number(stdout.text)).toBeGreaterThan(50);
    expect(stderr.text).toMatch(/^touch: .*Permission denied\nls: .*Permission denied\n$/);
  });

  test.each([
    // Exit code 56 is a reset, and 7 a refusal. Over attach, the agent learns of the crash only from the next worker.
    ['a Unix socket', false, /^half 56\n(7\n)+ok\n0\n$/],
    ["the engine's attach, as with a remote engine", true, /^half 56\n(7\n)*ok\n0\n$/],
  ])(
    'over %s, an answer that a crash of the worker cuts is an error, and the network comes back',
    async (_, isAttached, printed) => {
      world.routes['/half'] = (_, response) => response.socket.write('HTTP/1.0 200 OK\r\n\r\nhalf ');
      const env = await create({ network: { mode: 'allowlist', allow: ['docs'] } });
      if (isAttached) {
        for (const id of stack().sandboxes())
          rmSync(join(stack().home, 'sandboxes/docker/live', id, 'socket'), { recursive: true });
        await stack().crash('worker');
      }
      // The answer has no length, so only a reset shows that it is not whole.
      const command = `curl -sN -0 http://other.test/half; echo $?
      until curl -s http://other.test/; code=$?; echo $code; [ $code = 0 ]; do sleep 0.1; done`;
      const id = await stack().begin(command, { environment: { id: env.id } });
      await stack().crash('worker');
      expect((await stack().client.wait(id)).result.stdout.text).toMatch(printed);
    },
  );

  test('the browser logs in and places an order, which is verified on the server', async () => {
    const environment = { kind: 'browser', network: { mode: 'allowlist', allow: ['shop'] } };
    const steps = [...logIn(SHOP), ...placeOrder(SHOP, 'first'), { wait: '#done' }, { screenshot: true }];
    const observation = await stack().execute(
      browse(steps, { environment, operationId: 'first', expectedEvidence: [isOnServer(SHOP)] }),
    );
    expect(observation, JSON.stringify(observation.error)).toMatchObject({ status: 'verified', blocked: [] });
    expect(world.shop.ordersOf('first')).toMatchObject([{ user: 'buyer' }]);
  });

  test("the browser reaches its environment's server, and keeps its tab through a restart of the worker", async () => {
    const env = await create({ workspace: { files: { 'index.html': '<h1>Mine</h1>' } } });
    await env.execute({
      ...background('python3 -m http.server 8000'),
      expectedEvidence: [{ ...isOpen(8000), withinMs: 20_000 }],
    });
    expect((await env.execute(browse([{ goto: 'http://localhost:8000/' }]))).result.text).toBe('Mine');
    await stack().crash('worker');
    expect((await env.execute(browse([{ read: 'h1' }]))).result.text).toBe('Mine');
  });

  async function stopContainerOf(env) {
    const { operationId } = await env.execute(shell('true'));
    const { sandboxId } = (await stack().released(operationId)).placement;
    await dockerAt(inject('dockerSocket')).getContainer(`writ-sandbox-${sandboxId}`).stop();
    return sandboxId;
  }

  test("the browser reaches its environment's server after the environment's container has restarted", async () => {
    const env = await create();
    for (const text of ['Before', 'After']) {
      await env.execute({
        ...background(`echo ${text} > index.html; python3 -m http.server 8000`),
        expectedEvidence: [{ ...isOpen(8000), withinMs: 20_000 }],
      });
      const { result } = await env.execute(browse([{ goto: `http://localhost:8000/?${text}` }]));
      expect(result.text).toBe(text);
      await stopContainerOf(env);
    }
  });

  test.each([
    ['is gone when the container restarts', true],
    ['is no longer the one that the container has', false],
  ])("the network still works if the socket's folder %s", async (_, isRestarted) => {
    const env = await create({ network: { mode: 'allowlist', allow: ['docs'] } });
    const { operationId } = await env.execute(shell('echo kept > file'));
    const { sandboxId } = (await stack().released(operationId)).placement;
    const folder = join(stack().home, 'sandboxes/docker/live', sandboxId, 'socket');
    if (isRestarted) await stopContainerOf(env);
    rmSync(folder, { recursive: true });
    if (!isRestarted) mkdirSync(folder);
    await stack().crash('worker');
    expect(await env.sh('cat file; curl -sS http://other.test/')).toBe('kept\nok\n');
  });
});
