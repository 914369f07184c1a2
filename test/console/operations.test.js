import { readFileSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { ConsoleBrowser, checkPage, DESKTOP, HOSTILE, PHONE, tabTo } from '../support/console.js';
import { useEnvironments } from '../support/environments.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { change, shell, succeeds } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, isPaidAt, order, startShop } from '../support/targets/shop.js';

const voidAt = (name) => ({
  compensation: httpAction(`http://${name}.test/orders/{{$.body.id}}`, { method: 'DELETE' }),
});
const placeOrder = (ref) => httpAction('http://bare.test/orders', { method: 'POST', json: { ref } });

const shop = useServer(startShop);
const stack = useStack(() => ({
  config: {
    targets: { ...shop.targets, bank: shop.target('bank', { risk: { write: 'high' } }) },
    capabilities: {
      checkout: {
        input: { required: ['ref'], properties: { ref: { type: 'string' } } },
        steps: [
          { name: 'reserve', action: placeOrder('{{input.ref}}-seat'), recovery: voidAt('bare') },
          { name: 'charge', action: placeOrder('{{input.ref}}-card'), recovery: voidAt('bare') },
        ],
      },
    },
  },
}));

let browser;
const tokens = {};
beforeAll(async () => {
  browser = await ConsoleBrowser.start(stack());
  for (const name of ['ann', 'bob']) tokens[name] = await stack().client.createToken('approver', name);
  tokens.stranger = await stack().clientWith(stack().status.token, 'other').createToken('admin', 'eve');
});
afterEach(() => browser.closePages());
afterAll(() => browser?.stop());

const asOwner = (path, options) => browser.logIn(undefined, path, options);
const pathOf = (id) => `/console/operations/${encodeURIComponent(id)}`;
const link = (page, name) => page.getByRole('link', { name, exact: true });
const button = (page, name) => page.getByRole('button', { name, exact: true });
const card = (page, name) =>
  page.locator('section', { has: page.getByRole('heading', { name, exact: true }) });
const listedIds = (page) => page.locator('tbody td:first-child a').allInnerTexts();
const shows = (locator, text) => expect.poll(() => locator.innerText()).toContain(text);

async function press(locator) {
  await tabTo(locator);
  await Promise.all([locator.page().waitForNavigation(), locator.page().keyboard.press('Enter')]);
}

async function download(locator) {
  const [started] = await Promise.all([locator.page().waitForEvent('download'), locator.click()]);
  return readFileSync(await started.path(), 'utf8');
}

test('with no work yet, each page says so', async () => {
  const page = await browser.logIn(tokens.stranger);
  for (const [name, words] of [
    ['Operations', 'No operations yet'],
    ['Environments', 'No environments'],
    ['Health', 'Nothing to show'],
  ]) {
    await press(link(page, name));
    await shows(page.locator('main'), words);
    await checkPage(page, `${name.toLowerCase()}-empty`);
  }
});

describe("an operation's page", () => {
  const SCRIPT = '<script>alert(document.cookie)</script>';
  let artifacts;
  beforeAll(async () => {
    const drawn = await browser.newPage({ viewport: { width: 400, height: 260 } });
    await drawn.setContent('<h1>Checkout</h1><p>Total: 42.00 EUR</p><button>Pay now</button>');
    const PNG = (await drawn.screenshot()).toString('base64');
    const command = `sed -i s/1/2/ rates.js; echo 'Rates are now doubled.' > NOTES.md; rm old.txt
mkdir out; echo "$PNG" | base64 -d > out/checkout.png
echo "$HTML" | tee out/report.html > out/fake.png; echo "$SVG" > out/chart.svg
echo token=gh$(echo p)_wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx > out/deploy.env
curl -s http://bare.test/orders?ref=1 -o /dev/null; curl -s http://elsewhere.test/ -o /dev/null
seq -f 'ok %g - a price is converted' 40; echo 'one test is slow' >&2`;
    const env = { PNG, HTML: SCRIPT, SVG: `<svg xmlns="http://www.w3.org/2000/svg">${SCRIPT}</svg>` };
    const files = { 'rates.js': 'export const rate = 1;\n', 'old.txt': 'unused\n', '.gitignore': 'out\n' };
    ({ artifacts } = await stack().execute({
      operationId: 'update-rates',
      identity: { subject: 'coding-agent', onBehalfOf: 'finance' },
      actionType: 'shell',
      actionPayload: { command, env },
      environment: {
        workspace: { files, trackChanges: true },
        network: { mode: 'allowlist', allow: ['bare'] },
      },
      artifacts: ['out/*'],
      expectedEvidence: [
        succeeds('test -f NOTES.md', { name: 'the notes are written' }),
        { name: 'the rate is 3', probe: shell('grep -o [0-9] rates.js'), expect: { '$.stdout.text': '3\n' } },
      ],
    }));
  });
  const artifactPath = (name) =>
    `/console/artifacts/${artifacts.find(({ path }) => path === `out/${name}`).uri.slice(-32)}`;

  test('shows what ran, what was found and what was kept', async () => {
    const page = await asOwner(pathOf('update-rates'));
    await shows(card(page, 'Timeline'), 'Verifying');
    await shows(card(page, 'Output'), 'ok 40 - a price');
    expect(await card(page, 'Evidence').locator('tbody tr').last().locator('td').allInnerTexts()).toEqual([
      '$.stdout.text',
      '"3\\n"',
      '"2\\n"',
    ]);
    await shows(card(page, 'Network requests'), 'GET http://bare.test/orders');
    await shows(card(page, 'Network requests'), 'blocked: not allowed');
    const image = card(page, 'Screenshots and images').locator('img');
    await image.scrollIntoViewIfNeeded();
    await expect.poll(() => image.evaluate(({ naturalWidth }) => naturalWidth)).toBeGreaterThan(0);
    await checkPage(page, 'operation-full');

    expect(await download(link(page, 'Download stdout'))).toMatch(/^ok 1 - /);
    expect(JSON.parse(await download(link(page, 'Download the receipt')))).toEqual(
      await stack().client.receipt('update-rates'),
    );
    const { placement } = JSON.parse(await download(link(page, 'Download the full record')));
    expect(await link(page, 'Open its workflow in Temporal').getAttribute('href')).toBe(
      `${stack().status.temporal.ui}/namespaces/default/workflows/${encodeURIComponent(placement.workflowId)}`,
    );

    await press(link(page, 'View the diff'));
    expect(await page.locator('.patch .good').allInnerTexts()).toEqual([
      '+Rates are now doubled.',
      '+export const rate = 2;',
    ]);
    await checkPage(page, 'operation-diff');
    expect(await download(link(page, 'Download the patch'))).toContain('-export const rate = 1;');
  });

  test('never renders an HTML or SVG artifact, whatever its name', async () => {
    const page = await asOwner(pathOf('update-rates'));
    for (const name of ['report.html', 'chart.svg', 'fake.png']) {
      expect(await download(link(page, `out/${name}`))).toContain(SCRIPT);
      expect((await page.request.get(artifactPath(name))).headers()).toMatchObject({
        'content-type': 'application/octet-stream',
        'content-security-policy': expect.stringMatching(/^sandbox;/),
      });
      expect((await page.request.get(`${artifactPath(name)}/image`)).status()).toBe(403);
    }
  });

  test('gives a quarantined artifact only to an admin', async () => {
    const approver = await browser.logIn(tokens.ann, pathOf('update-rates'));
    await shows(card(approver, 'Artifacts'), 'quarantined');
    expect(await link(approver, 'out/deploy.env').count()).toBe(0);
    expect((await approver.request.get(artifactPath('deploy.env'))).status()).toBe(403);
    expect(await download(link(await asOwner(pathOf('update-rates')), 'out/deploy.env'))).toContain(
      'token=ghp_',
    );
  });

  test('is not found by another tenant, nor is anything on it', async () => {
    const page = await browser.logIn(tokens.stranger);
    const parts = ['', '/diff', '/patch', '/record', '/receipt', '/undo', '/cancel'];
    for (const path of [
      ...parts.map((part) => pathOf('update-rates') + part),
      artifactPath('checkout.png'),
    ]) {
      expect((await page.goto(path)).status(), path).toBe(404);
      expect((await page.goto(`${path}?tenant=local`)).status(), path).toBe(403);
    }
    await page.goto('/console/operations?q=update-rates');
    await shows(page.locator('main'), 'No operation matches');
  });

  test('shows hostile text as text, and only a part of a large output or diff', async () => {
    const operationId = 'hostile/a.b';
    const command = `# ${HOSTILE}\nseq 200000 | tee long.txt; echo "$TEXT" | tee "a$(echo "$TEXT" | tr / _)"`;
    const observation = await stack().execute({
      operationId,
      actionType: 'shell',
      actionPayload: { command, env: { TEXT: HOSTILE } },
      environment: { workspace: { trackChanges: true } },
      artifacts: ['a*'],
      expectedEvidence: [{ name: HOSTILE, probe: shell('cat a*'), expect: { '$.stdout.text': HOSTILE } }],
    });
    expect(observation.artifacts).toHaveLength(1);
    const page = await asOwner();
    for (const [name, path] of [
      ['operation-hostile', pathOf(operationId)],
      [undefined, `${pathOf(operationId)}/diff`],
      [undefined, `/console/operations?${new URLSearchParams({ q: HOSTILE, subject: HOSTILE })}`],
    ]) {
      const response = await page.goto(path);
      expect((await response.body()).length).toBeLessThan(300_000);
      expect(await page.locator('main img, main script').count()).toBe(0);
      expect(await page.locator('main').innerText()).not.toContain('\u202E');
      if (name) await checkPage(page, name);
    }
    await page.goto(pathOf(operationId));
    for (const name of ['Output', 'Evidence', 'Artifacts', 'Changes'])
      await shows(card(page, name), 'U+202E');
    await page.goto(`${pathOf(operationId)}/diff`);
    await shows(page.locator('main'), 'only the start of the diff');
  });
});

describe.each([
  ['a desktop', DESKTOP],
  ['a phone', PHONE],
])('by keyboard on %s', (_, viewport) => {
  const createEnvironment = useEnvironments(stack);

  test('output arrives by itself, and a cancel ends the command', async () => {
    const seconds = uniqueSeconds();
    const environment = await createEnvironment();
    const command = `echo Migrating; until [ -e go ]; do sleep 0.1; done; seq 100000; echo Halfway; sleep ${seconds}`;
    const id = await stack().begin(command, { environment: { id: environment.id } });
    const approver = await browser.logIn(tokens.ann, pathOf(id));
    expect(await link(approver, 'Cancel…').count()).toBe(0);
    await approver.goto(`${pathOf(id)}/cancel`);
    await button(approver, 'Cancel operation').click();
    await shows(approver.locator('h1'), 'Not allowed');

    const page = await asOwner(pathOf(id), { viewport });
    await shows(card(page, 'Live output'), 'Migrating');
    await environment.sh('touch go');
    await shows(card(page, 'Live output'), 'Halfway');
    expect((await page.content()).length).toBeLessThan(50_000);
    if (viewport === DESKTOP) await checkPage(page, 'operation-running');
    await press(link(page, 'Cancel…'));
    if (viewport === DESKTOP) await checkPage(page, 'operation-cancel');
    await press(button(page, 'Cancel operation'));
    await shows(page.locator('#heading .badge').first(), 'cancelled');
    expect(processesWith(`sleep ${seconds}`)).toEqual([]);
  });

  test('an approver undoes an operation', async () => {
    const id = newId();
    await stack().execute(
      order('bare', id, { recovery: voidAt('bare'), expectedEvidence: [isPaidAt('bare')] }),
    );
    const page = await browser.logIn(tokens.ann, pathOf(id), { viewport });
    if (viewport === DESKTOP) await checkPage(page, 'operation-order');
    await press(link(page, 'Undo…'));
    await shows(page.locator('main'), 'DELETE http://bare.test/');
    if (viewport === DESKTOP) await checkPage(page, 'operation-undo');
    expect(shop.of(id).deletes).toEqual([]);
    await press(button(page, 'Undo'));
    await shows(page.locator('#heading'), 'completed');
    expect(shop.of(id).deletes).toHaveLength(1);
    await press(link(page, id));
    await shows(page.locator('#heading'), `Undone by ${id}.undo`);
    expect(await link(page, 'Undo…').count()).toBe(0);
  });

  test('an environment is paused and destroyed, each after a confirmation that needs no script', async () => {
    const environment = await createEnvironment();
    const page = await asOwner('/console/environments', { viewport, javaScriptEnabled: false });
    for (const [verb, before, after] of [
      ['Pause', 'ready', 'paused'],
      ['Destroy', 'paused', 'destroyed'],
    ]) {
      await press(link(page, `${verb} ${environment.id}`));
      expect((await environment.view()).state).toBe(before);
      await press(button(page, verb));
      await environment.until(after);
    }
    await page.goto('/console/environments');
    await shows(page.locator('main'), 'No environments');
    await press(link(page, 'Show those that have ended'));
    await shows(page.locator('tr', { hasText: environment.id }), 'destroyed');
  });
});

test('an undo that needs an approval starts only after another approver gives it', async () => {
  const id = newId();
  await stack().execute(order('bare', id, { recovery: voidAt('bank') }));
  const page = await browser.logIn(tokens.ann, `${pathOf(id)}/undo`);
  await press(button(page, 'Undo'));
  const approvalId = (await link(page, 'waits for an approval').getAttribute('href')).split('/').at(-1);
  await expect(stack().clientWith(tokens.ann).approvals.approve(approvalId)).rejects.toMatchObject({
    code: 'forbidden',
  });
  await stack().clientWith(tokens.bob).approvals.approve(approvalId);
  await link(page, 'is approved').waitFor();
  expect(shop.of(id).deletes).toEqual([]);
  await press(link(page, 'Undo…'));
  await press(button(page, 'Undo'));
  await eventually('the undo', () => shop.of(id).deletes.length === 1);
});

test("a capability's steps link to their operations, and are undone together", async () => {
  const actionPayload = { name: 'checkout', input: { ref: 'trip' } };
  const { steps } = await stack().execute({
    operationId: 'checkout-trip',
    actionType: 'capability',
    actionPayload,
  });
  const page = await browser.logIn(tokens.ann, `${pathOf('checkout-trip')}/undo`);
  await press(button(page, 'Undo'));
  await eventually('both undos', () =>
    ['seat', 'card'].every((part) => shop.of(`trip-${part}`).deletes.length === 1),
  );
  await page.goto(pathOf('checkout-trip'));
  await shows(page.locator('#heading'), 'Undone by');
  await checkPage(page, 'operation-steps');
  await press(link(page, steps[1].operationId));
  await shows(page.locator('h1'), steps[1].operationId);
});

describe('the list of operations', () => {
  test('is searched and filtered by keyboard, and gains new operations by itself', async () => {
    const page = await browser.logIn(tokens.ann, '/console/operations');
    await stack().execute(
      order('keyed', 'order-1042', { identity: { subject: 'support-agent', onBehalfOf: 'li' } }),
    );
    await link(page, 'order-1042').waitFor();
    await checkPage(page, 'operations-full');

    await tabTo(page.getByLabel('Search operations'));
    await page.keyboard.type('ORDER-104');
    await press(button(page, 'Search'));
    expect(await listedIds(page)).toEqual(['order-1042']);

    await press(link(page, 'Clear the search'));
    await tabTo(page.getByText('Filters'));
    await page.keyboard.press('Enter');
    const filters = { Target: 'keyed', Subject: 'support-agent', 'From (UTC)': '2020-01-01T00:00' };
    for (const [label, value] of Object.entries(filters)) await page.getByLabel(label).fill(value);
    await page.getByLabel('Status').selectOption('completed');
    await page.getByLabel('Action type').selectOption('http');
    await press(button(page, 'Search'));
    expect(await listedIds(page)).toEqual(['order-1042']);
    await checkPage(page, 'operations-filtered');
    await page.getByLabel('Before (UTC)').fill('2020-01-02T00:00');
    await press(button(page, 'Search'));
    await shows(page.locator('main'), 'No operation matches');
  });

  test('has pages, which keep the tenant that the owner chose', async () => {
    const client = stack().clientWith(stack().status.token, 'busy');
    const read = (operationId) =>
      client.submit({ operationId, ...httpAction('http://bare.test/orders?ref=1') });
    await read('oldest');
    await Promise.all(Array.from({ length: 50 }, (_, at) => read(`read-${at}`)));
    const page = await asOwner('/console/operations?tenant=busy');
    await page.getByLabel('Search operations').fill('bare');
    await press(button(page, 'Search'));
    expect(await listedIds(page)).toHaveLength(50);
    await link(page, 'Older').click();
    await expect.poll(() => listedIds(page)).toEqual(['oldest']);
  });
});

describe('environments', () => {
  const createEnvironment = useEnvironments(stack);

  test('an approver sees them, and can change none; another tenant sees none', async () => {
    const environment = await createEnvironment({ id: 'web-app' });
    await (await createEnvironment({ id: 'data-import' })).change('pause');
    const page = await browser.logIn(tokens.ann, '/console/environments');
    await shows(page.locator('tr', { hasText: 'web-app' }), 'ready');
    expect(await page.locator('tbody a').count()).toBe(0);
    await page.goto('/console/environments/web-app/destroy');
    await press(button(page, 'Destroy'));
    await shows(page.locator('h1'), 'Not allowed');
    const stranger = await browser.logIn(tokens.stranger);
    expect((await stranger.goto('/console/environments/web-app/destroy')).status()).toBe(404);
    expect((await environment.view()).state).toBe('ready');

    const owner = await asOwner('/console/environments');
    await checkPage(owner, 'environments-full');
    await press(link(owner, 'Destroy web-app'));
    await checkPage(owner, 'environment-destroy');
  });

  test('a confirmation does not destroy a later environment of the same name', async () => {
    await createEnvironment({ id: 'reused' });
    const page = await asOwner('/console/environments/reused/destroy');
    await stack().execute(change('reused', 'destroy'));
    const later = await createEnvironment({ id: 'reused' });
    await press(button(page, 'Destroy'));
    await shows(page.locator('main'), 'now belongs to another environment');
    expect((await later.view()).state).toBe('ready');
  });
});

test('health shows hosts only to the owner, and draws the charts under the strict policy', async () => {
  await stack().execute(shell('true'));
  const page = await asOwner('/console/health');
  await shows(card(page, 'Hosts'), 'up');
  await press(link(page, 'Hour'));
  expect(
    await page
      .locator('.charts rect.completed')
      .first()
      .evaluate((bar) => getComputedStyle(bar).fill),
  ).toBe('rgb(76, 141, 219)');
  await checkPage(page, 'health-full');
  const id = await stack().begin('echo started; sleep 100');
  await shows(card(page, 'Queues').locator('tr', { hasText: 'local' }), '1 of');

  const stranger = await browser.logIn(tokens.stranger, '/console/health');
  expect(await card(stranger, 'Hosts').count()).toBe(0);
  expect(await card(stranger, 'Queues').locator('td:first-child').allInnerTexts()).toEqual(['other']);
  expect(
    (await stack().http('GET', '/v1/queues?allTenants=true', undefined, { token: tokens.stranger })).status,
  ).toBe(403);
  await stack().client.cancel(id);
});
