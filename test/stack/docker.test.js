import { randomBytes } from 'node:crypto';
import { expect, inject, test } from 'vitest';
import { ensureImage } from '../../dist/sandboxes/docker/images.js';
import {
  BARE_IMAGE,
  dockerAt,
  dockerObstacle,
  dockerSettings,
  finish,
  HELPER_IMAGE,
  OTHER_RUNTIME,
  REGISTRY,
} from '../support/docker-engine.js';
import { addMuslProgram } from '../support/images/musl.js';
import { ensureImage as importImage } from '../support/images/variants.js';
import { allowing, useWorld } from '../support/network/world.js';
import { describeUnless, useStack } from '../support/setups.js';
import { files, shell, succeeds } from '../support/stack.js';

/** Prints a page of shop.test. It knows nothing of proxies, and finds the host with its libc's resolver. */
const FETCH_C = `#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
  struct addrinfo *found, hints = { .ai_socktype = SOCK_STREAM };
  if (getaddrinfo("shop.test", "80", &hints, &found)) return 2;
  int fd = socket(found->ai_family, SOCK_STREAM, 0);
  if (connect(fd, found->ai_addr, found->ai_addrlen)) return 3;
  dprintf(fd, "GET /musl HTTP/1.1\\r\\nHost: shop.test\\r\\nConnection: close\\r\\n\\r\\n");
  char part[512];
  for (ssize_t bytes; (bytes = read(fd, part, sizeof part)) > 0;) write(1, part, bytes);
}`;

describeUnless(dockerObstacle(), 'images and runtimes', () => {
  const engine = () => dockerAt(inject('dockerSocket'));
  const settings = (more) => ({
    sandbox: { provider: 'auto', docker: { ...dockerSettings(inject('dockerSocket')).docker, ...more } },
  });
  const world = useWorld();
  const stack = useStack(() =>
    world.stackOptions({
      ...settings({ runtime: OTHER_RUNTIME }),
      targets: { shop: { origin: 'http://shop.test', connectTo: world.plain.address } },
    }),
  );
  const manifestOf = async ({ operationId }) => (await stack().client.record(operationId)).manifest;

  /** Puts an image in the test's registry, and takes it out of the engine. */
  async function publish() {
    const repo = `${REGISTRY}/image-${randomBytes(4).toString('hex')}`;
    await engine().getImage(HELPER_IMAGE).tag({ repo, tag: '1' });
    const image = engine().getImage(`${repo}:1`);
    const events = await finish(engine(), await image.push({ authconfig: {} }));
    await image.remove();
    return { imageRef: `${repo}:1`, digest: events.find(({ aux }) => aux).aux.Digest };
  }

  test('a missing image is pulled, and recorded by its digest', async () => {
    const { imageRef, digest } = await publish();
    const observation = await stack().execute(shell('echo $0; id -u', { environment: { imageRef } }));
    expect(observation.result.stdout.text).toMatch(/\n1000\n$/);
    expect((await manifestOf(observation)).image).toMatchObject({ reference: imageRef, digest });
  });

  test('a pull reports progress', async () => {
    const { imageRef } = await publish();
    const messages = [];
    await ensureImage(engine(), imageRef, { progress: (message) => messages.push(message) });
    expect(messages[0]).toBe(`Pulling ${imageRef}`);
  });

  test('an image that cannot be pulled is named, and nothing runs', async () => {
    const imageRef = `${REGISTRY}/absent:1`;
    expect(await stack().execute(shell('true', { environment: { imageRef } }))).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code: 'provision_failed', message: expect.stringContaining(imageRef) },
    });
  });

  test('an image with no shell still runs its program, and takes and gives files', async () => {
    const environment = { imageRef: BARE_IMAGE, workspace: { files: { a: 'text' } } };
    const observation = await stack().execute({
      actionType: 'shell',
      actionPayload: { argv: ['/echo', 'hi'] },
      environment,
      artifacts: ['a'],
      expectedEvidence: [{ probe: files({ op: 'read', path: 'a' }), expect: { '$.text': 'text' } }],
    });
    expect(observation).toMatchObject({
      status: 'verified',
      result: { stdout: { text: 'hi\n' } },
      artifacts: [{ bytes: 4 }],
    });
  });

  test("in an image with no shell, a command and its check run in Writ's BusyBox", async () => {
    const observation = await stack().execute(
      shell('echo b a | tr " " "\\n" | sort | tee sorted', {
        environment: { imageRef: BARE_IMAGE },
        expectedEvidence: [succeeds('grep -q a sorted')],
      }),
    );
    expect(observation).toMatchObject({ status: 'verified', result: { stdout: { text: 'a\nb\n' } } });
  });

  test('a program in an image with only musl runs, and reaches a target by name', async () => {
    const imageRef = 'writ-test/musl-program:1';
    await importImage(engine(), imageRef, (root) => addMuslProgram(root, 'fetch', FETCH_C));
    const { result } = await stack().execute(
      allowing(['shop'], 'ls /lib; fetch', { environment: { imageRef } }),
    );
    expect(result.stdout.text).toMatch(/^ld-musl-\w+\.so\.1\nHTTP\/1.1 200/);
    expect(world.plain.seen.map(({ url }) => url)).toEqual(['/musl']);
  });

  test("container isolation goes to Docker, under the operator's runtime", async () => {
    const id = await stack().begin('echo go; sleep 120', { environment: { isolation: 'container' } });
    const { sandboxId } = (await stack().client.record(id)).placement;
    const containers = await engine().listContainers({ filters: { label: [`writ.sandbox=${sandboxId}`] } });
    const runtimes = await Promise.all(
      containers.map(async ({ Id }) => (await engine().getContainer(Id).inspect()).HostConfig.Runtime),
    );
    expect(runtimes).toEqual([OTHER_RUNTIME]);
    expect(await manifestOf(await stack().client.cancel(id, '1m'))).toMatchObject({
      isolation: 'container',
      image: { runtime: OTHER_RUNTIME },
    });
    await stack().released(id);
  });

  test('a runtime that the engine lacks is refused, not replaced', async () => {
    stack().configure(settings({ runtime: 'kata', isolation: 'vm' }));
    await stack().up();
    const { error } = await stack().execute(shell('true', { environment: { isolation: 'vm' } }));
    expect(error).toMatchObject({
      code: 'isolation_unavailable',
      message: expect.stringContaining('no runtime "kata"'),
    });
  });
});
