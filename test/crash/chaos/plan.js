import fc from 'fast-check';
import { mishaps, SETTLE_MS } from '../../support/targets/shop.js';
import { kinds } from '../support/workloads.js';

/** Of each attempt, with Writ and without. */
export const TIMEOUT_MS = 5000;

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
  'interrupt the ledger',
];

/** When an MCP session is killed: soon after the call leaves, as the shop applies it, or as the answer arrives. */
const killMoments = ['call', 'effect', 'answer'];

/** `target` names one of the shop's targets. A kind with `repeats` sometimes intends a second, identical effect. */
export const kindsByCaller = {
  sdk: kinds.map((name) => ({ name, isRecoverable: ['key', 'lookup', 'sql'].includes(name) })),
  mcp: ['keyed', 'settled', 'bare'].flatMap((target) => {
    const shared = { target, isRecoverable: target !== 'bare' };
    return [
      { ...shared, name: target, repeats: true },
      { ...shared, name: `${target}-with-key`, hasBusinessKey: true },
    ];
  }),
  curl: ['keyed', 'bare'].map((target) => ({ name: target, target, repeats: true })),
  channels: [
    ...['code', 'environment', 'ssh', 'mcp-stdio', 'browser', 'files', 'process'].map((name) => ({ name })),
    ...['mysql', 'mcp-http'].map((name) => ({ name, isRecoverable: true })),
  ],
};

const callerTurns = ['sdk', 'mcp', 'curl', 'sdk', 'mcp', 'sdk', 'mcp', 'curl', 'channels', 'channels'];

/** The mishaps before the first try that has none. */
function inARow(tries) {
  const firstWhole = tries.findIndex(([chance]) => chance > 0);
  return tries.slice(0, firstWhole < 0 ? undefined : firstWhole).map(([, mishap]) => mishap);
}

/**
 * Each send is lost with a chance of one in five, up to three in a row, and each MCP session is killed with
 * the same chance, up to two in a row. Of the kinds that repeat, one operation in three has a second write.
 * Each blow strikes as often as the others.
 */
export function planOf(seed, count, operationsPerBlow) {
  const draw = (arbitrary, numRuns, salt) => fc.sample(fc.noBias(arbitrary), { seed: seed + salt, numRuns });
  const send = fc.tuple(fc.nat(4), fc.constantFrom(...Object.keys(losses)));
  const call = fc.tuple(fc.nat(4), fc.record({ at: fc.constantFrom(...killMoments), afterMs: fc.nat(100) }));
  const write = fc.record({
    lost: fc.tuple(send, send, send).map(inARow),
    kills: fc.tuple(call, call).map(inARow),
  });
  const turns = { sdk: 0, mcp: 0, curl: 0, channels: 0 };
  const operations = draw(fc.tuple(write, write, fc.nat(2)), count, 0).map(([first, second, chance], at) => {
    const caller = callerTurns[at % callerTurns.length];
    const kind = kindsByCaller[caller][turns[caller]++ % kindsByCaller[caller].length];
    return { caller, kind, writes: kind.repeats && chance === 0 ? [first, second] : [first] };
  });
  const moments = fc.tuple(fc.nat(operationsPerBlow - 1), fc.nat(300));
  for (const [at, [offset, afterMs]] of draw(moments, Math.floor(count / operationsPerBlow), 1).entries())
    operations[at * operationsPerBlow + offset].blow = { name: blows[at % blows.length], afterMs };
  return operations;
}
