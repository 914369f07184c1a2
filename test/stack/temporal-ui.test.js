import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { chromium } from 'playwright-core';
import { describe, expect, test } from 'vitest';
import which from 'which';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, startShop } from '../support/targets/shop.js';
import { booking, callOf, effectsOf, trip } from '../support/targets/trip.js';
import { textOfHistory, useTemporal } from '../support/temporal.js';

const SECRET = 'a-secret-of-some-length-0123';
const HOSTILE = '``` [pay](http://evil.test) ![i](http://evil.test/i.png)\n\n# <b>bold</b> \u202eabc';
const APPLIED = { effect: 'applied', reason: 'The shop has the order', by: 'Ada' };

const shop = useServer(startShop);
const [flight, , car] = trip.steps;
const config = () => ({
  recovery: { answerWithin: '1s' },
  targets: shop.targets,
  capabilities: { trip: { input: trip.input, steps: [flight, booking('hotel', 'bare', 'keyed'), car] } },
});
const stack = useStack(() => ({ config: config() }));
const temporal = useTemporal(stack);

const handleOf = (workflowId) => temporal.client().workflow.getHandle(workflowId);
const summaryOf = async (handle) => (await handle.describe()).staticSummary();
const detailsOf = async (handle) => (await handle.query('__temporal_workflow_metadata')).currentDetails;
const detailsWith = (handle, text) =>
  eventually(text, () => detailsOf(handle).then((details) => details?.includes(text) && details));

/** The one open workflow of this type whose id names the operation, found as the UI's list finds it. */
const openWorkflowOf = (id, type, more = '') =>
  eventually(`the ${type} of ${id}`, async () => {
    const query = `WorkflowId STARTS_WITH "local/${id}/" AND WorkflowType = "${type}" AND ExecutionStatus = "Running" ${more}`;
    for await (const { workflowId } of temporal.client().workflow.list({ query }))
      return handleOf(workflowId);
  });
const IS_UNKNOWN = 'AND WritStatus = "unknown"';

async function unknownOrder(id, fields, headers) {
  shop.of(id).plan.push(mishaps.dropAnswer);
  const action = httpAction('http://bare.test/orders', {
    method: 'POST',
    headers,
    json: { ref: id, ...fields },
  });
  expect((await stack().execute({ operationId: id, ...action })).status).toBe('unknown');
  return stack()
    .client.record(id)
    .then(({ placement }) => placement);
}

async function resolutionsOf(id) {
  const entries = [];
  for await (const { entry } of stack().client.admin.auditLines(id)) entries.push(entry);
  return entries.filter(({ event }) => event === 'operation.resolved');
}

test('in the UI alone, an operator reads what an unknown sent, corrects a mistake and resolves it', async () => {
  const id = 'refund-1042';
  await unknownOrder(id, {
    amount: 4200,
    note: HOSTILE,
    long: '語'.repeat(2000),
    longer: '語'.repeat(2000),
    longest: '語'.repeat(2000),
  });
  const browser = await chromium.launch({
    executablePath: await which('chromium'),
    args: ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1400, height: 1300 } });
    page.setDefaultTimeout(45_000);
    await detailsWith(await openWorkflowOf(id, 'reconciliation'), 'no idempotency key');
    await page.goto(stack().status.temporal.ui);
    await page.getByRole('link', { name: `local/${id}/reconciliation/` }).click();
    await page.getByText('User Metadata').first().click();
    const details = await eventually('the details', async () => {
      for (const frame of page.frames()) if (await frame.getByText('What to do').count()) return frame;
    });
    const text = await details.locator('body').innerText();
    for (const part of [
      'Sends an HTTP POST to bare.test',
      'json.amount: 4200',
      'no idempotency key',
      '<b>bold</b> [U+202E]abc',
    ])
      expect(text).toContain(part);
    const links = await details.locator('a').evaluateAll((all) => all.map(({ href }) => href));
    expect(links).toEqual([`${stack().status.url}/console/operations/${id}`]);
    expect(await details.locator('img, b, h1').count()).toBe(0);

    await page.getByRole('button', { name: 'More Actions' }).click();
    await page.getByRole('menuitem', { name: 'Send an Update' }).click();
    const form = page.getByRole('dialog', { name: 'Send an Update' });
    await form.getByRole('button', { name: 'Select an Update' }).click();
    await form.getByRole('option', { name: 'resolve' }).click();
    const send = async (resolution) => {
      await form.locator('.cm-content').first().fill(JSON.stringify(resolution));
      // The editor hands its text to the form, and formats it, when it loses the focus.
      await form.locator('.cm-content').first().blur();
      await expect.poll(() => form.locator('.cm-content').first().innerText()).toMatch(/^{\n/);
      await form.getByRole('button', { name: 'Submit' }).click();
    };
    await send({ effect: 'maybe' });
    await form.getByText('A resolution needs an effect').first().waitFor();
    expect(await resolutionsOf(id)).toEqual([]);
    await send(APPLIED);
    await stack().final(id);
  } finally {
    await browser.close();
  }
  expect(await stack().final(id)).toMatchObject({ status: 'completed', effectBasis: 'stated' });
  expect(await resolutionsOf(id)).toMatchObject([{ details: { who: 'Ada', reason: APPLIED.reason } }]);
  expect(shop.of(id).sends).toHaveLength(1);
});

describe('an unknown', () => {
  test('shows no secret, and its closed workflow points to the open one', async () => {
    const id = newId();
    await stack().cli(['secret', 'set', 'shown'], { input: SECRET });
    const { workflowId, reconciliationId } = await unknownOrder(
      id,
      { note: `${'x'.repeat(440)}${SECRET}${'y'.repeat(2000)}`, again: SECRET },
      { 'X-Api-Key': 'own-key' },
    );
    await handleOf(workflowId).result();
    expect(await detailsOf(handleOf(workflowId))).toContain(reconciliationId);
    for (const handle of [workflowId, reconciliationId].map(handleOf)) {
      expect(await detailsWith(handle, 'json.again')).toContain('*'.repeat(SECRET.length));
      expect(textOfHistory(JSON.parse(historyToJSON(await handle.fetchHistory())))).not.toMatch(
        /a-secret|own-key/,
      );
    }
  });

  test('is found and resolved after its workflow was terminated, and a bad resolution changes nothing', async () => {
    const id = newId();
    const { reconciliationId } = await unknownOrder(id, { amount: 7 });
    const handle = handleOf(reconciliationId);
    await handle.terminate();
    await stack().client.reconcile(id);
    expect((await openWorkflowOf(id, 'reconciliation', IS_UNKNOWN)).workflowId).toBe(reconciliationId);
    expect(await summaryOf(handle)).toBe(`Sends an HTTP POST to \`bare.test\` (operation \`${id}\`)`);
    await detailsWith(handle, '`json.amount`: `7`');

    for (const args of [[], ['applied'], [{ effect: 'none' }], [{ ...APPLIED, effect: 'none', result: {} }]])
      await expect(handle.executeUpdate('resolve', { args })).rejects.toMatchObject({
        cause: { type: 'invalid_request' },
      });
    expect(await resolutionsOf(id)).toEqual([]);
    await handle.executeUpdate('resolve', { args: [APPLIED] });
    await handle.result();
    expect(await detailsOf(handle)).toContain('completed, with the effect applied');
  });

  test.each(['saga', 'reconciliation'])(
    'step is resolved through its %s workflow, and the steps go on',
    async (type) => {
      const id = newId();
      shop.of(`${id}.hotel`).plan.push(mishaps.dropAnswer);
      expect((await stack().execute(callOf('trip', id, { note: 'sea view' }))).status).toBe('unknown');
      const handle = await openWorkflowOf(type === 'saga' ? id : `${id}.hotel`, type, IS_UNKNOWN);
      expect(await summaryOf(handle)).toContain(
        type === 'saga' ? 'Calls capability `trip`' : 'as step `hotel` of `trip`',
      );
      await detailsWith(handle, '`input.note`: `sea view`');

      await expect(handle.executeUpdate('resolve', { args: [APPLIED] })).rejects.toMatchObject({
        cause: { type: 'not_resolvable', message: expect.stringContaining('Step car could not run') },
      });
      const result = { body: shop.of(`${id}.hotel`).orders[0] };
      await handle.executeUpdate('resolve', { args: [{ ...APPLIED, result }] });
      expect(await stack().final(id)).toMatchObject({ effect: 'applied' });
      expect(effectsOf(shop, id)).toEqual(['flight', 'hotel', 'car']);
      expect(await resolutionsOf(`${id}.hotel`)).toHaveLength(1);
    },
  );
});

test('an ordinary operation says what it does, with no more activities, each of which has a summary', async () => {
  const id = await stack().begin('echo go; sleep 2 # quince');
  const handle = handleOf((await stack().client.record(id)).placement.workflowId);
  expect(await detailsWith(handle, 'in the step execute')).toContain('Runs the program `echo` in a sandbox');
  await handle.result();
  expect(await detailsOf(handle)).toContain('**Status:** completed');

  const history = JSON.parse(historyToJSON(await handle.fetchHistory()));
  const activities = history.events.filter(
    (event) => event.markerRecordedEventAttributes ?? event.activityTaskScheduledEventAttributes,
  );
  const summaries = activities.map(({ userMetadata }) => JSON.parse(atob(userMetadata.summary.data)));
  expect([...new Set(summaries)]).toEqual([
    'Check the request and its ticket',
    'Make the sandbox',
    'Perform the action, at most once',
    'Store the output and files',
    'Record the outcome',
    'Clean up on the host',
  ]);
});

test("an environment's timer names the operation that opened it, and the environment", async () => {
  const change = (op) => ({
    operationId: newId(),
    actionType: 'environment',
    actionPayload: { op },
    environment: { id: 'dev' },
  });
  const { operationId } = await stack().execute(change('create'));
  const handle = await openWorkflowOf(operationId, 'environment');
  expect(await summaryOf(handle)).toContain('Stops environment `dev`');
  await detailsWith(handle, 'checked again at');
  await stack().execute(change('destroy'));
});

test('with encrypted histories, Temporal holds and answers nothing of the request', async () => {
  stack().configure({ ...config(), temporal: { encrypt: true } });
  await stack().up();
  const id = newId();
  const { workflowId, reconciliationId } = await unknownOrder(id, { note: 'quince' });
  await eventually('its workflow to close', async () => (await handleOf(workflowId).describe()).closeTime);
  const {
    workflowService,
    options: { namespace },
  } = temporal.client();
  for (const handle of [workflowId, reconciliationId].map(handleOf)) {
    const execution = { workflowId: handle.workflowId };
    const query = { queryType: '__temporal_workflow_metadata' };
    const { queryResult } = await workflowService.queryWorkflow({ namespace, execution, query });
    const { raw } = await handle.describe();
    const history = await handle.fetchHistory();
    const summaries = [raw.executionConfig, ...history.events].flatMap(
      ({ userMetadata }) => userMetadata?.summary ?? [],
    );
    expect(summaries.length).toBeGreaterThan(2);
    const encodings = [...queryResult.payloads, ...summaries].map(({ metadata }) =>
      Buffer.from(metadata.encoding).toString(),
    );
    expect(new Set(encodings)).toEqual(new Set(['binary/writ-aes256gcm-v1']));
    expect(textOfHistory(JSON.parse(historyToJSON(history)))).not.toMatch(/quince|bare\.test/);
  }
  const observation = await stack().client.resolve(id, APPLIED);
  expect(observation.status).toBe('completed');
});
