import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import which from 'which';
import { BROWSER_BLOCKED_PORTS } from '../../dist/local/temporal-server.js';
import { listenersOf } from '../support/listeners.js';
import { isRoot, run } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { Stack, shell } from '../support/stack.js';

const NOBODY = 65_534;
const STRANGER = 65_532;
const WORKFLOWS = '/api/v1/namespaces/default/workflows';

const curl = (args, uid) => run(['curl', '-s', '--noproxy', '*', '-m', '30', ...args], { uid, gid: uid });

/** Temporal's own CLI, as a program of that user. */
function listWorkflows(stack, uid) {
  const list = ['workflow', 'list', '--address', stack.status.temporal.address, '--command-timeout', '30s'];
  return run(['temporal', ...list], {
    uid,
    gid: uid,
    cwd: '/',
    env: { PATH: stack.env.PATH, HOME: '/nonexistent' },
  });
}

describeUnless(isRoot ? undefined : 'acting as other users needs root', "an ordinary user's stack", () => {
  const stack = useStack(() => ({ asNobody: true }));
  beforeAll(() => stack().execute(shell('true', { operationId: 'private-work' })));

  test("the owner's programs reach Temporal and its UI, and another user's reach neither", async () => {
    const ui = stack().status.temporal.ui + WORKFLOWS;
    await expect
      .poll(async () => (await listWorkflows(stack(), NOBODY)).stdout, { timeout: 60_000 })
      .toContain('private-work');
    expect((await curl([ui], NOBODY)).stdout).toContain('private-work');

    const refused = await listWorkflows(stack(), STRANGER);
    expect([refused.code, refused.stdout]).toEqual([1, '']);
    expect((await curl([ui], STRANGER)).stdout).toBe('');
    expect(readFileSync(join(stack().home, 'logs/relay.log'), 'utf8')).toContain(`"uid":${STRANGER}`);
  });

  test("the machine sees only the gateway's port and the relay's", () => {
    const { url, temporal, pids } = stack().status;
    const ports = Object.values(pids)
      .flatMap(listenersOf)
      .map(({ port }) => port);
    const known = [url, temporal.ui, temporal.address].map((address) => Number(address.split(':').at(-1)));
    expect(ports.sort()).toEqual(known.sort());
    expect(temporal.exposure).toBeUndefined();
  });

  test('a browser shows the UI from the link, and another page in it gets nothing', async () => {
    const { ui } = stack().status.temporal;
    const site = createServer((_, response) => response.end('<title>Another site</title>')).listen(
      0,
      '127.0.0.1',
    );
    await once(site, 'listening');
    const browser = await chromium.launch({
      executablePath: await which('chromium'),
      args: [
        '--no-proxy-server',
        '--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
      ],
    });
    try {
      const page = await browser.newPage();
      await page.goto(ui);
      await page.getByText('private-work').first().waitFor({ timeout: 120_000 });

      const rebound = await page.goto(ui.replace('127.0.0.1', 'rebound.test') + WORKFLOWS);
      expect(rebound.status()).toBe(403);

      await page.goto(`http://127.0.0.1:${site.address().port}`);
      for (const method of ['GET', 'POST']) {
        const [answer] = await Promise.all([
          page.waitForResponse(ui + WORKFLOWS),
          page.evaluate(
            ([url, how]) => fetch(url, { method: how, mode: 'no-cors' }).catch(() => {}),
            [ui + WORKFLOWS, method],
          ),
        ]);
        expect([answer.status(), answer.headers()['content-type']]).toEqual([403, 'text/plain']);
      }
    } finally {
      await browser.close();
      site.close();
    }
  });

  test('work goes on after the relay is killed', async () => {
    await stack().crash('relay');
    expect(await stack().execute(shell('true'))).toMatchObject({ status: 'completed' });
  });
});

describe('where no network namespace can be made', () => {
  const stack = new Stack();
  let printed;
  beforeAll(async () => {
    const bin = join(stack.folder, 'bin');
    mkdirSync(bin);
    writeFileSync(join(bin, 'bwrap'), '#!/bin/sh\necho No permissions >&2; exit 1', { mode: 0o755 });
    printed = await stack.cli(['up'], { env: { PATH: `${bin}:${stack.env.PATH}` } });
    await stack.refresh();
  });
  afterAll(() => stack.stop());

  test('up says who can reach Temporal, and why', () => {
    expect(printed).toMatchObject({ code: 0, stdout: expect.stringMatching(/other users .*No permissions/) });
  });

  test('the UI opens from the link, and no port of the server answers a web page', async () => {
    const { temporal, pids } = stack.status;
    expect((await fetch(temporal.ui + WORKFLOWS)).status).toBe(200);
    const outcomes = await Promise.all(
      listenersOf(pids.temporal).map(({ port }) =>
        fetch(`http://127.0.0.1:${port}${WORKFLOWS}`).then(
          ({ status }) => status,
          ({ cause }) => (cause.message === 'bad port' ? 'blocked by browsers' : 'not HTTP/1'),
        ),
      ),
    );
    // The HTTP API, the metrics, the UI's own server, and gRPC.
    expect(new Set(outcomes)).toEqual(new Set([403, 404, 'blocked by browsers', 'not HTTP/1']));
  });

  test("each port that the UI's own server may get is one that fetch refuses", async () => {
    // With this dispatcher a port that was not refused is not dialled either.
    const dispatcher = { dispatch: () => expect.fail('dialled') };
    for (const port of BROWSER_BLOCKED_PORTS)
      await expect(fetch(`http://127.0.0.1:${port}`, { dispatcher })).rejects.toMatchObject({
        cause: { message: 'bad port' },
      });
  });
});
