import { lutimesSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { lookupAt, mishaps, order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { terminate } from './support/disturbances.js';

const shop = useServer(startShop);

function useSweptStack(sweep) {
  const stack = useStack(() => ({
    config: { sweep, targets: shop.targets, recovery: { answerWithin: '1s' } },
  }));
  const temporal = useTemporal(stack);
  const orphan = async (id) => {
    const { workflowId, reconciliationId = workflowId } = (await stack().client.record(id)).placement;
    for (const one of [workflowId, reconciliationId]) await terminate(temporal.client(), one);
  };
  return { stack, temporal, orphan };
}

describe('writ sweep', () => {
  const { stack, temporal, orphan } = useSweptStack({ every: '365d' });

  test('saves what a terminated operation made before it removes its sandbox', async () => {
    const id = await stack().begin('echo go; sleep 2; echo kept > f', { artifacts: ['f'] });
    await orphan(id);
    expect(await stack().json(['sweep'])).toMatchObject({
      code: 0,
      restarted: 1,
      straySandboxes: [],
      operationsExpired: 0,
    });
    const { status, artifacts } = await stack().client.get(id);
    expect([status, String(await stack().bytesOf(artifacts[0].uri)), stack().sandboxes()]).toEqual([
      'completed',
      'kept\n',
      [],
    ]);
  });

  test('removes the markers of processes that are an hour old, unless their sandbox is still there', async () => {
    await stack().released((await stack().execute(shell('true'))).operationId);
    const ended = stack().markers();
    const id = await stack().begin('echo go; sleep 60');
    const running = stack()
      .markers()
      .filter((name) => !ended.includes(name));
    await stack().client.sweep();
    expect(stack().markers()).toHaveLength(ended.length + 1);

    const earlier = new Date(Date.now() - 2 * 3_600_000);
    for (const name of stack().markers())
      lutimesSync(join(stack().home, 'sandboxes/bubblewrap/markers', name), earlier, earlier);
    await stack().client.sweep();
    expect(stack().markers()).toEqual(running);
    await stack().client.cancel(id, '60s');
    await stack().released(id);
  });

  test('leaves alone what has a workflow, and a cancel reaches what has none', async () => {
    const seconds = uniqueSeconds();
    const id = await stack().begin(`echo go; sleep ${seconds}`);
    expect(await stack().client.sweep()).toMatchObject({ restarted: 0, sandboxesRemoved: 0 });
    await orphan(id);
    expect([(await stack().client.cancel(id, '60s')).status, processesWith(seconds)]).toEqual([
      'cancelled',
      [],
    ]);
    await stack().released(id);
  });

  test('looks again at an unknown whose reconciliation was terminated', async () => {
    const id = newId();
    Object.assign(shop.of(id), { plan: [mishaps.dropAnswer], onLookup: mishaps.answers(503) });
    await stack().execute(order('bare', id, { recovery: { lookup: lookupAt('bare') } }));
    await orphan(id);
    expect(await stack().client.sweep()).toMatchObject({ restarted: 1, unknown: 1 });
    shop.of(id).onLookup = undefined;
    expect(await stack().client.sweep()).toMatchObject({ restarted: 0, unknown: 0 });
    expect([(await stack().client.get(id)).status, shop.of(id).sends.length]).toEqual(['completed', 1]);
  });

  test('takes over from a reconciliation that was terminated while its caller still waited', async () => {
    const id = newId();
    const book = Object.assign(shop.of(id), { plan: [mishaps.dropAnswer] });
    book.onLookup = (send) => book.sends.length === 0 && mishaps.answers(404)(send);
    await stack().client.submit(
      order('bare', id, { recovery: { lookup: lookupAt('bare') }, timeoutMs: 3000 }),
    );
    await eventually('a look', () => book.lookups.length > 1);
    await terminate(temporal.client(), (await stack().client.record(id)).placement.reconciliationId);
    book.onLookup = undefined;
    expect(await stack().client.sweep()).toMatchObject({ restarted: 1, unknown: 0 });
  });

  test("removes a released operation's sandbox, and only names one that the ledger does not know", async () => {
    const { sandboxId } = (await stack().released((await stack().execute(shell('true'))).operationId))
      .placement;
    const live = join(stack().home, 'sandboxes/bubblewrap/live');
    for (const name of [`${sandboxId}-view`, 'stranger']) mkdirSync(join(live, name));
    expect(await stack().client.sweep()).toMatchObject({ sandboxesRemoved: 1, straySandboxes: ['stranger'] });
    expect(stack().sandboxes()).toEqual(['stranger']);
    rmSync(join(live, 'stranger'), { recursive: true });
  });

  test('picks up what Temporal has forgotten altogether', async () => {
    const id = await stack().begin('echo go; sleep 3; echo done');
    await stack().cli(['down']);
    for (const name of readdirSync(stack().home))
      if (name.startsWith('temporal.db')) rmSync(join(stack().home, name));
    await stack().up();
    expect((await stack().client.sweep()).restarted).toBe(1);
    expect((await stack().client.get(id)).result.stdout.text).toBe('go\ndone\n');
    expect((await temporal.client().schedule.getHandle('sweep').describe()).policies.catchupWindow).toBe(
      60_000,
    );
  });

  test("leaves only JSON in the log, with Temporal's own warnings and an interval longer than a timer", () => {
    const lines = readFileSync(join(stack().home, 'logs/worker.log'), 'utf8').trim().split('\n');
    expect(lines.filter((line) => !line.startsWith('{')).slice(0, 3)).toEqual([]);
  });
});

describe('the Schedule', () => {
  const { stack, orphan } = useSweptStack({ every: '1s' });

  test('picks up an orphan by itself', async () => {
    const id = await stack().begin('echo go; sleep 1');
    await orphan(id);
    expect((await stack().released(id)).status).toBe('completed');
  });
});

describe('retention', () => {
  const { stack } = useSweptStack({ every: '365d', retention: '4s' });
  const blobs = () =>
    readdirSync(join(stack().home, 'artifacts'), { recursive: true }).filter((path) =>
      /[0-9a-f]{64}$/.test(path),
    );

  test('keeps only a tombstone, which still stops a repeat, and spares what is newer or open', async () => {
    const [placed, open] = [order('bare', newId()), order('bare', newId())];
    shop.of(open.operationId).plan.push(mishaps.dropAnswer);
    const old = await stack().execute(shell('printf shared; printf private > f', { artifacts: ['f'] }));
    const upload = await stack().client.upload(Readable.from([Buffer.from('uploaded')]));
    open.actionPayload.headers = {
      'X-Source': await stack().client.upload(Readable.from([Buffer.from('needed')])),
    };
    for (const request of [open, placed]) await stack().execute(request);
    await stack().released(placed.operationId);
    await sleep(4000);
    const young = await stack().execute(shell('printf shared'));

    expect(await stack().client.sweep()).toMatchObject({ operationsExpired: 2, blobsRemoved: 3, unknown: 1 });
    expect([blobs().length, stack().markers().length]).toEqual([2, 1]);
    expect(String(await stack().bytesOf(young.result.stdout.uri))).toBe('shared');
    for (const uri of [old.artifacts[0].uri, upload])
      await expect(stack().bytesOf(uri)).rejects.toMatchObject({ code: 'not_found' });
    const record = await stack().client.record(old.operationId);
    expect(record).toMatchObject({ status: 'completed', expiredAt: expect.any(String) });
    expect(JSON.stringify(record)).not.toContain('private');

    expect(await stack().execute(placed)).toMatchObject({
      status: 'completed',
      effect: 'applied',
      summary: expect.stringContaining('retention'),
    });
    expect((await stack().execute({ ...placed, timeoutMs: 5 })).error.code).toBe('operation_conflict');
    expect([
      shop.of(placed.operationId).sends.length,
      (await stack().client.get(open.operationId)).status,
    ]).toEqual([1, 'unknown']);

    const again = await stack().execute(shell('printf private'));
    expect(String(await stack().bytesOf(again.result.stdout.uri))).toBe('private');
  });
});
