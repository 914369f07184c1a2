import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { faultPoints } from '../../dist/shared/faults.js';
import { reconciliationId, sagaId } from '../../dist/shared/temporal-names.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, startShop } from '../support/targets/shop.js';
import { callOf, effectsOf, stepNames, trip } from '../support/targets/trip.js';
import { useTemporal } from '../support/temporal.js';
import { reset, terminate } from './support/disturbances.js';
import { startHolds } from './support/holds.js';

// The crash matrix for a capability with three steps. One call is held at each fault point of each step and
// each undo, and then one blow strikes them all.

const THE_CALL = 'the call itself';
const undoNames = stepNames.map((name) => `${name}.undo`).reverse();
/** The parts whose target has a key or a lookup. Only these reach every point of `reconcile`. */
const recoverable = ['flight', 'hotel', 'hotel.undo'];

function cellsOf(parts, points) {
  const inParts = parts.flatMap((part) =>
    points
      .filter((point) => !point.startsWith('reconcile.') || recoverable.includes(part))
      .map((point) => ({ part, point, isUndone: undoNames.includes(part) })),
  );
  const inTheCall = [
    { part: THE_CALL, point: 'admit.after-record', isUndone: false },
    ...[false, true].map((isUndone) => ({ part: THE_CALL, point: 'settle.before-finish', isUndone })),
  ];
  return [...inParts, ...inTheCall].map((cell) => {
    const id = newId();
    return { ...cell, id, heldId: cell.part === THE_CALL ? id : `${id}.${cell.part}` };
  });
}

const shop = useServer(startShop);
const holds = useServer(startHolds);
const stack = useStack(() => ({
  env: holds.env,
  config: { targets: shop.targets, capabilities: { trip }, recovery: { answerWithin: '2s' } },
}));
const temporal = useTemporal(stack);

async function eachWorkflow(act) {
  const db = openSqlite(join(stack().home, 'ledger.db'));
  const rows = await db.selectFrom('operations').selectAll().where('state', '!=', 'released').execute();
  await db.destroy();
  for (const row of rows)
    for (const id of [row.workflowId, row.saga ? sagaId(row) : reconciliationId(row)])
      await act(temporal.client(), id);
}

/** Waits for the call's end. Where only a person can tell what happened, this looks at the shop as one would. */
async function finish(cell) {
  const { client } = stack();
  for (;;) {
    const observation = await client.wait(cell.id);
    if (observation.status !== 'unknown') return observation;
    const runs = observation.steps.flatMap(({ name, undo, ...step }) => [
      { ...step, part: name },
      { ...undo, part: `${name}.undo` },
    ]);
    const { part, operationId } = runs.find(({ status }) => status === 'unknown') ?? {};
    if (!part || recoverable.includes(part)) {
      await client.reconcile(cell.id);
      continue;
    }
    const [body] = shop.of(`${cell.id}.${part}`).orders;
    cell.resolved = { part, hadEffect: Boolean(body) };
    const found = body ? { effect: 'applied', result: { body } } : { effect: 'none' };
    await client.resolve(operationId, { ...found, reason: 'seen at the shop' });
  }
}

const everyPart = [...stepNames, ...undoNames];
/** An `http` action has no sandbox to prepare. */
const everyPoint = faultPoints.filter((point) => point !== 'prepare.after-create');
// The other blows strike only workflows. matrix.test.js covers those of one operation, and `saga` treats all steps
// alike, so these take one step and one undo, at the points where the saga has something else to do.
const middleParts = ['hotel', 'hotel.undo'];
const sagaPoints = [
  'admit.after-record',
  'execute.after-send',
  'reconcile.after-lookup',
  'settle.before-finish',
];

describe.each([
  ['the worker is killed', everyPart, everyPoint, () => stack().crash('worker')],
  ['Temporal is killed', middleParts, sagaPoints, () => stack().crash('temporal')],
  ['the workflows are reset', middleParts, sagaPoints, () => eachWorkflow(reset)],
  [
    'the workflows are terminated',
    middleParts,
    sagaPoints,
    async () => {
      await eachWorkflow(terminate);
      holds.letGo();
      await stack().client.sweep();
    },
  ],
])('when %s', (_, parts, points, strike) => {
  const cells = cellsOf(parts, points);

  beforeAll(async () => {
    const submitted = [];
    for (const { id, heldId, point, isUndone } of cells) {
      holds.holdAt(point, heldId);
      if (point.startsWith('reconcile.')) shop.of(heldId).plan.push(mishaps.dropRequest);
      submitted.push(stack().client.submit(callOf('trip', id, { carState: isUndone ? 'held' : 'paid' })));
      // A call that is held in admission has no answer yet.
      if (heldId !== id || point !== 'admit.after-record') await submitted.at(-1);
    }
    for (const { heldId, part, point } of cells)
      await eventually(`${part} at ${point}`, () => holds.isHeld(point, heldId), 120_000);
    await strike();
    holds.letGo();
    await Promise.all(submitted);
    await Promise.all(cells.map(async (cell) => Object.assign(cell, { observation: await finish(cell) })));
  }, 400_000);

  test.each([...parts, THE_CALL])('in %s, each step and each undo has its effect at most once', (part) => {
    for (const { id, point, isUndone, observation, resolved } of cells.filter((cell) => cell.part === part)) {
      // The car's target has no way of recovery, so the car fails if the crash came just before its send.
      const lostCar = resolved?.part === 'car' && !resolved.hadEffect;
      const whole = isUndone || lostCar ? everyPart : stepNames;
      expect(
        { point, status: observation.status, effect: observation.effect, effects: effectsOf(shop, id) },
        JSON.stringify(observation.error),
      ).toEqual({
        point,
        ...(whole === stepNames
          ? { status: 'verified', effect: 'applied' }
          : { status: 'failed', effect: 'none' }),
        effects: whole.filter((one) => !(lostCar && one.startsWith('car'))),
      });
    }
  });
});
