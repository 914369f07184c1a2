import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { chromium } from 'playwright-core';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import which from 'which';
import { Writ } from '../../dist/client/index.js';
import { startHolds } from '../crash/support/holds.js';
import { onLoopback } from '../support/network/sites.js';
import { allowing } from '../support/network/world.js';
import { reservePort } from '../support/ports.js';
import { eventually, findServer, ROOT, serverObstacle, startServer } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';
import { useServer } from '../support/targets/index.js';
import { mishaps, order, startShop } from '../support/targets/shop.js';

const [METRICS_TOKEN, TRACE, CALLER] = ['a-token-for-prometheus', 'a'.repeat(32), 'b'.repeat(16)];
const LOST = '<img src=x onerror="document.title=1">';
const spans = [];
const shop = useServer(startShop);
const holds = useServer(startHolds);
const collector = useServer(() =>
  onLoopback(
    http.createServer(async (request, response) => {
      spans.push(
        ...(await json(request)).resourceSpans.flatMap(({ scopeSpans }) =>
          scopeSpans.flatMap((scope) => scope.spans),
        ),
      );
      response.end('{}');
    }),
  ),
);
const stack = useStack(() => ({
  env: holds.env,
  config: {
    targets: shop.targets,
    recovery: { answerWithin: '1s' },
    telemetry: { metricsToken: METRICS_TOKEN, traces: { url: `http://${collector.address}/v1/traces` } },
    prices: { currency: 'EUR', operation: 0.5 },
  },
}));
const at = (name) => join(stack().folder, name);
const scrape = (token = METRICS_TOKEN) =>
  fetch(`${stack().status.url}/metrics`, { headers: { Authorization: `Bearer ${token}` } });

beforeAll(async () => {
  const writ = new Writ(stack().status);
  await writ.execute(shell('true', { operationId: 'good', expectedEvidence: [succeeds('true')] }));
  await writ.execute(
    shell('echo a private word', { operationId: 'claimed', expectedEvidence: [succeeds('false')] }),
    { traceparent: `00-${TRACE}-${CALLER}-01` },
  );
  await writ.execute(allowing(['bare:read'], 'curl -s http://keyed.test/a http://keyed.test/b'));
  await stack().client.cancel(await stack().begin('echo begun; sleep 100'), '60s');
  shop.of(LOST).plan.push(mishaps.dropAnswer);
  await writ.execute(order('bare', LOST));
  await stack()
    .clientWith(stack().status.token, 'acme')
    .submit(shell('true', { expectedEvidence: [succeeds('true')] }), '60s');
  await stack().released('claimed');
});

test('`writ get` on a terminal shows the chain, and points at the first step that went wrong', async () => {
  const shown = await stack().onTerminal(['get', 'claimed']);
  expect(
    shown.match(/[✓✗] +(\+[\d.]+ s +)?[a-z]+(?= {2}|\r)/g).map((line) => line.replace(/\+.* s | /g, '')),
  ).toEqual([
    '✓request',
    '✓ticket',
    '✓admit',
    '✓prepare',
    '✓execute',
    '✓persist',
    '✗verify',
    '✓settle',
    '✓release',
  ]);
  expect(shown).toContain('first went wrong here: evidence_failed');
  expect(await stack().onTerminal(['get', 'good'])).not.toContain('✗');
});

test('the log is JSON with the operationId, and holds no command', async () => {
  const log = readFileSync(join(stack().home, 'logs/worker.log'), 'utf8');
  expect(
    log
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
      .filter(({ operationId }) => operationId === 'claimed'),
  ).toMatchObject([
    { msg: 'Admitted', tenant: 'local' },
    { msg: 'Ended', status: 'failed', code: 'evidence_failed', traceId: TRACE },
  ]);
  expect(log).not.toContain('private word');
});

test("a trace has a span for each step, under the caller's own", async () => {
  const root = await eventually('the trace', () => spans.find(({ parentSpanId }) => parentSpanId === CALLER));
  const steps = spans.filter(({ parentSpanId }) => parentSpanId === root.spanId);
  expect([root.traceId, root.attributes]).toEqual([
    TRACE,
    expect.arrayContaining([{ key: 'writ.operationId', value: { stringValue: 'claimed' } }]),
  ]);
  expect(steps.map(({ name, status }) => name + (status.message ? '!' : '')).join(' ')).toBe(
    'admit prepare execute persist verify! settle release',
  );
});

test("metrics count each operation once, and are for the owner's token and their own alone", async () => {
  for (const token of [METRICS_TOKEN, stack().status.token])
    expect((await (await scrape(token)).text()).split('\n')).toEqual(
      expect.arrayContaining([
        'writ_operations_total{action="shell",risk="low",status="verified"} 2',
        'writ_unknown 1',
        'writ_blocked_requests_total 2',
        'writ_cancel_seconds_count 1',
      ]),
    );
  expect([
    (await scrape('wrong')).status,
    (await scrape(await stack().client.createToken('admin'))).status,
  ]).toEqual([401, 403]);
  expect((await stack().http('GET', '/v1/operations', undefined, { token: METRICS_TOKEN })).status).toBe(401);
});

describe('the report', () => {
  test('has the figures of its window, tenant and risk', async () => {
    const figures = (...flags) => stack().json(['report', '--json', ...flags]);
    expect(await figures()).toMatchObject({
      total: {
        operations: 5,
        verifiedRate: 0.2,
        cost: 2.5,
        costPerVerified: 2.5,
        readyMs: { count: 4 },
        cancelMs: { count: 1 },
      },
      concerns: { unknown: { count: 1, oldest: [{ id: LOST }] } },
      blockedHosts: [{ host: 'keyed.test', requests: 2 }],
    });
    expect(await figures('--tenant', 'acme')).toMatchObject({
      total: { verifiedRate: 1 },
      concerns: { unknown: { count: 0 } },
      blockedHosts: [],
    });
    expect((await figures('--all-tenants')).tenants).toMatchObject([
      { name: 'local', operations: 5 },
      { name: 'acme', operations: 1 },
    ]);
    expect((await figures('--risk', 'medium')).total.statuses).toEqual({ unknown: 1 });
    expect((await figures('--until', '1h')).total.operations).toBe(0);
    expect((await figures('--since', '1h', '--until', '2h')).stderr).toContain('before it begins');
    await expect(
      stack()
        .clientWith(await stack().client.createToken('admin'))
        .admin.report({ allTenants: 'true' }),
    ).rejects.toMatchObject({ code: 'forbidden' });
  });

  test('shows them in a browser, with charts, loading nothing, and with an id as text', async () => {
    await stack().cli(['report', 'page.html', '--since', '1h']);
    // Whatever the browser asks for by itself goes nowhere.
    const browser = await chromium.launch({
      executablePath: which.sync('chromium'),
      args: ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND'],
    });
    onTestFinished(() => browser.close());
    const [page, requests] = [await browser.newPage({ viewport: { width: 380, height: 800 } }), []];
    page.on('request', (request) => requests.push(request.url()));
    await page.goto(`file://${at('page.html')}`);
    expect(await page.locator('.headlines b').allInnerTexts()).toEqual([
      '20%',
      '1',
      expect.stringMatching(/s$/),
      expect.stringMatching(/s$/),
      '0',
      '2.50 EUR',
    ]);
    expect([
      await page.locator('svg').count(),
      await page.getByText(LOST).count(),
      await page.title(),
      requests.length,
    ]).toEqual([4, 1, 'Writ report', 1]);
    expect((await page.locator('rect.verified').boundingBox()).height).toBeGreaterThan(5);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(380);
  });
});

describeUnless(serverObstacle('prometheus', 'prometheus'), 'Prometheus', () => {
  test('fires each alert for what it names', async () => {
    // The rules as they ship, but with no patience.
    writeFileSync(
      at('rules.yml'),
      readFileSync(join(ROOT, 'deploy/prometheus/alerts.yml'), 'utf8')
        .replace(/> \d00/g, '> 2')
        .replace(/for: \w+/g, 'for: 0s'),
    );
    const job = {
      job_name: 'writ',
      authorization: { credentials: METRICS_TOKEN },
      static_configs: [{ targets: [new URL(stack().status.url).host] }],
    };
    writeFileSync(
      at('prometheus.yml'),
      JSON.stringify({
        global: { scrape_interval: '1s', evaluation_interval: '1s' },
        rule_files: ['rules.yml'],
        scrape_configs: [job],
      }),
    );
    const address = `127.0.0.1:${await reservePort()}`;
    const prometheus = startServer(
      [findServer('prometheus', 'prometheus'), `--web.listen-address=${address}`],
      at('prometheus.log'),
      { cwd: stack().folder },
    );
    onTestFinished(() => prometheus.stop());
    const firing = (...names) =>
      eventually(`the alerts ${names}`, async () => {
        const answer = await fetch(`http://${address}/api/v1/alerts`)
          .then((response) => response.json())
          .catch(() => undefined);
        return String(answer?.data.alerts.map(({ labels }) => labels.alertname).sort()) === String(names);
      });
    await firing('WritOutcomeUnknown');
    await stack().client.resolve(LOST, { effect: 'applied', reason: 'seen' });

    holds.holdAt('release.before-destroy', 'left');
    await stack().execute(shell('true', { operationId: 'left' }));
    const store = join(stack().home, 'artifacts');
    renameSync(store, `${store}.away`);
    writeFileSync(store, '');
    await stack().client.submit(shell('echo unsaved'));
    await firing('WritArtifactsUnsaved', 'WritResidualResources');
    rmSync(store);
    renameSync(`${store}.away`, store);
    holds.letGo();
    await firing();
  });
});

test('/readyz says which part does not answer', async () => {
  const ready = () => stack().http('GET', '/readyz', undefined, { token: null });
  expect(await ready()).toMatchObject({ status: 200, body: { ledger: true, temporal: true, host: true } });
  await stack()
    .client.resolve(LOST, { effect: 'applied', reason: 'seen' })
    .catch(() => {});
  const { temporal } = stack().status.pids;
  process.kill(temporal, 'SIGSTOP');
  const frozen = await ready().finally(() => process.kill(temporal, 'SIGCONT'));
  expect(frozen).toMatchObject({ status: 503, body: { ledger: true, temporal: false } });
});
