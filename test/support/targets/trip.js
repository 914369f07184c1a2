import { httpAction } from './shop.js';

// A capability with three steps, at the shop. Each step and each undo is an order whose `ref` is
// `ID.NAME` or `ID.NAME.undo`, so the shop counts their effects apart.

export const stepNames = ['flight', 'hotel', 'car'];

const place = (target, ref, more) =>
  httpAction(`http://${target}.test/orders`, {
    method: 'POST',
    json: { ref: `{{operationId}}.${ref}`, ...more },
  });

const byRef = (target, ref) => httpAction(`http://${target}.test/orders/by-ref/{{operationId}}.${ref}`);

const isPaid = (target, ref) => ({
  name: 'paid',
  probe: byRef(target, ref),
  expect: { '$.body.state': 'paid' },
});

/** A step that orders at `target`, and is undone at `undoTarget` if there is one. */
export const booking = (name, target, undoTarget, fields) => ({
  name,
  action: place(target, name, fields),
  expectedEvidence: [isPaid(target, name)],
  recovery: {
    ...(target === 'settled' && {
      lookup: { probe: byRef(target, name), expect: { '$.status': 200 }, absent: { '$.status': 404 } },
    }),
    ...(undoTarget && {
      compensation: {
        ...place(undoTarget, `${name}.undo`, { cancels: '{{$.body.id}}' }),
        expectedEvidence: [isPaid(undoTarget, `${name}.undo`)],
      },
    }),
  },
});

/** The car's evidence fails unless `carState` is "paid". Each step has another way of recovery. */
export const trip = {
  input: {
    properties: { note: { type: 'string', default: '' }, carState: { type: 'string', default: 'paid' } },
  },
  steps: [
    booking('flight', 'keyed', 'bare', { note: '{{input.note}}' }),
    booking('hotel', 'settled', 'keyed', { flight: '{{steps.flight.body.id}}', note: '{{input.note}}' }),
    booking('car', 'bare', 'bare', { hotel: '{{steps.hotel.body.id}}', state: '{{input.carState}}' }),
  ],
};

export const callOf = (name, operationId, input = {}, more = {}) => ({
  operationId,
  actionType: 'capability',
  actionPayload: { name, input },
  ...more,
});

/** Every effect of the call at the shop, in the order in which they happened, such as "hotel.undo". */
export const effectsOf = (shop, id) =>
  stepNames
    .flatMap((name) => [name, `${name}.undo`])
    .flatMap((part) => shop.of(`${id}.${part}`).orders.map((order) => ({ part, at: order.id })))
    .sort((one, other) => one.at - other.at)
    .map(({ part }) => part);
