import fc from 'fast-check';
import { mishaps, SETTLE_MS } from '../../support/targets/shop.js';
import { kinds } from '../support/workloads.js';

/** Of each attempt, for Writ and the plain activity alike. */
export const TIMEOUT_MS = 5000;
const OPERATIONS_PER_BLOW = 40;

/** Each way to lose a send: what a COMMIT loses, and what the shop does. */
export const losses = {
  dropRequest: ['request', mishaps.dropRequest],
  dropAnswer: ['answer', mishaps.dropAnswer],
  halfAnswer: ['answer', mishaps.halfAnswer],
  failBefore: ['request', mishaps.answers(503)],
  failAfter: ['answer', mishaps.failAfter],
  landsLate: ['answer', mishaps.landsLate(SETTLE_MS / 2)],
  answersLate: ['answer', mishaps.delayed(TIMEOUT_MS + 1000)],
};

const blows = [
  'kill the worker',
  'kill Temporal',
  'freeze the worker',
  'terminate a workflow',
  'reset a workflow',
];

/** Each send is lost with a chance of one in five, up to three in a row. Each blow strikes as often as the others. */
export function planOf(seed, count) {
  const draw = (arbitrary, numRuns, salt) => fc.sample(fc.noBias(arbitrary), { seed: seed + salt, numRuns });
  const send = fc.tuple(fc.nat(4), fc.constantFrom(...Object.keys(losses)));
  const operations = draw(fc.tuple(send, send, send), count, 0).map((sends, at) => {
    const firstWhole = sends.findIndex(([chance]) => chance > 0);
    return {
      kind: kinds[at % kinds.length],
      lost: sends.slice(0, firstWhole < 0 ? undefined : firstWhole).map(([, loss]) => loss),
    };
  });
  const moments = fc.tuple(fc.nat(OPERATIONS_PER_BLOW - 1), fc.nat(300));
  for (const [at, [offset, afterMs]] of draw(moments, Math.floor(count / OPERATIONS_PER_BLOW), 1).entries())
    operations[at * OPERATIONS_PER_BLOW + offset].blow = { name: blows[at % blows.length], afterMs };
  return operations;
}
