// Runs the same writes with Writ and without, from three kinds of caller, under the same seeded faults.
// usage: npm run chaos -- [--operations 1000] [--seed 1] [--ledger postgres|sqlite]
//                        [--at-once 16] [--fault-every 33] [--only-writ]

import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import pLimit from 'p-limit';
import { eventually } from '../../support/processes.js';
import { Stack } from '../../support/stack.js';
import { freeze, reset, terminate } from '../support/disturbances.js';
import { withMysql } from '../support/mysql-workloads.js';
import { startWorkloads } from '../support/workloads.js';
import { capabilities } from './capabilities.js';
import { withChannels } from './channels.js';
import { plainCurl, writCurl } from './curl-callers.js';
import { ledgers } from './ledger.js';
import { plainMcp, writMcp } from './mcp-callers.js';
import { planOf, TIMEOUT_MS } from './plan.js';
import { tableOf } from './report.js';
import { failuresOf, scoreOf, sum } from './score.js';
import { plainActivity, writSdk } from './sdk-callers.js';
import { Tally } from './tally.js';

const LEAST_SHARE_RESOLVED = 0.99;
const ANSWER_WITHIN_MS = 300_000;

const text = (fallback) => ({ type: 'string', default: fallback });
const { values } = parseArgs({
  options: {
    operations: text('1000'),
    seed: text('1'),
    ledger: text('postgres'),
    'at-once': text('16'),
    'fault-every': text('33'),
    'only-writ': { type: 'boolean' },
  },
});
const counts = [values.operations, values['at-once'], values['fault-every']];
const areNumbers = counts.every((count) => /^[1-9]\d{0,4}$/.test(count)) && /^\d{1,9}$/.test(values.seed);
if (!areNumbers || !Object.hasOwn(ledgers, values.ledger)) {
  console.error('chaos: a count takes 1 to 99999, --seed a whole number, and --ledger postgres or sqlite.');
  process.exit(2);
}
const [operationCount, atOnce, faultEvery] = counts.map(Number);
const plan = planOf(Number(values.seed), operationCount, faultEvery);

const operationsOf = (prefix) =>
  plan.map((one, at) => ({ ...one, id: `${prefix}-${at}-${one.caller}-${one.kind.name}` }));

/** Ends a run that is stuck, and names the operation. */
function inTime(operation, answer) {
  const late = sleep(ANSWER_WITHIN_MS, undefined, { ref: false }).then(() => {
    throw new Error(`${operation.id} got no answer`);
  });
  return Promise.race([answer, late]);
}

/** Each of a side's callers starts an operation, waits for its first answer, and gives its last words. */
async function run(side, { stack, ledger, tally, client }) {
  const { name, prefix, callers, worker } = side;
  // A plain MCP server and plain curl have no workflow to strike.
  const atWorkflow = (disturb) => async (operation) => {
    const workflowId = await callers[operation.caller].workflowOf?.(operation);
    if (workflowId) await disturb(client, workflowId);
  };
  const strikes = {
    'kill the worker': () => worker.killWorker(),
    'kill Temporal': () => stack.crash('temporal'),
    'freeze the worker': async () => freeze(await worker.workerPid(), TIMEOUT_MS + 1000),
    'terminate a workflow': atWorkflow(terminate),
    'reset a workflow': atWorkflow(reset),
    'interrupt the ledger': () => ledger.interrupt(stack),
  };
  const isWhole = () => client.workflowService.describeNamespace({ namespace: 'default' }).catch(() => false);
  const oneBlowAtATime = pLimit(1);
  const operations = operationsOf(prefix).filter(({ caller }) => callers[caller]);
  await pLimit(atOnce).map(operations, async (operation, at) => {
    const { caller, blow } = operation;
    if (at % 100 === 0) console.error(`chaos: ${name}, ${at} of ${operations.length}`);
    tally.beginWrite(operation, 0);
    await callers[caller].start(operation);
    if (blow) {
      await sleep(blow.afterMs);
      await oneBlowAtATime(() => strikes[blow.name](operation).then(() => eventually('Temporal', isWhole)));
    }
    await inTime(operation, callers[caller].answer(operation));
  });
  const words = await pLimit(atOnce).map(operations, (one) => callers[one.caller].lastWords(one));
  // A send that lands late must have landed before the count.
  await sleep(TIMEOUT_MS);
  const scores = await pLimit(4).map(operations, async (operation, at) => {
    const effects = await tally.effectsOf(operation);
    return { operation, words: words[at], effects, ...scoreOf(words[at], effects) };
  });
  return { ...side, scores };
}

const world = await startWorkloads().then(withMysql).then(withChannels);
const ledger = await ledgers[values.ledger]();
// A terminated workflow waits for the next sweep, and so does the whole run.
const sweep = { every: '15s' };
const stack = await Stack.start({
  config: { targets: world.targets, capabilities, sweep, ...ledger.config },
});
const connection = await Connection.connect({ address: stack.status.temporal.address });
const parts = { stack, world, ledger, tally: new Tally(world), client: new Client({ connection }) };
const withWrit = {
  sdk: writSdk(parts, 'Writ, SDK with an operationId'),
  mcp: writMcp(parts),
  curl: writCurl(parts),
  channels: writSdk(parts, 'Writ, the other channels'),
};
const without = { mcp: plainMcp(parts), curl: plainCurl(parts) };
try {
  const worker = {
    workerPid: async () => (await stack.refresh()).pids.worker,
    killWorker: () => stack.crash('worker'),
  };
  const edits = operationsOf('writ').filter(({ kind }) => kind.name === 'files');
  await world.prepare(
    stack,
    edits.map(({ id }) => id),
  );
  const writ = await run({ name: 'Writ', prefix: 'writ', callers: withWrit, worker }, parts);
  await world.destroyEnvironments(stack);
  await stack.client.sweep();
  const sandboxesLeft = stack.sandboxes().length;
  const sides = [writ];
  if (!values['only-writ']) {
    without.sdk = await plainActivity(parts);
    sides.push(
      await run({ name: 'Without Writ', prefix: 'plain', callers: without, worker: without.sdk }, parts),
    );
  }

  const recoverable = writ.scores.filter(({ operation }) => operation.kind.isRecoverable);
  const resolved = sum(recoverable, 'resolved');
  const lost = plan.flatMap(({ writes }) => writes.flatMap((write) => write.lost));
  console.log(tableOf(sides));
  console.log(
    `\nSeed ${values.seed}: ${lost.length} lost sends planned, ${plan.filter(({ blow }) => blow).length} blows.`,
  );
  for (const { name, killed } of sides.map(({ callers }) => callers.mcp))
    console.log(
      `${name}: sessions killed at call ${killed.call}, effect ${killed.effect}, answer ${killed.answer}.`,
    );
  console.log(
    `With a key, a lookup plus settleMs, or SQL, Writ resolved ${resolved} of ${recoverable.length} SDK and MCP operations without a person.`,
  );
  console.log(`Sandboxes left: ${sandboxesLeft}.`);
  for (const score of writ.scores) {
    const { operation, words, effects } = score;
    const isLeftOpen = operation.kind.isRecoverable && score.unknown;
    const failures = [...failuresOf([score]), ...(isLeftOpen ? ['unresolved'] : [])].join(', ');
    if (failures) console.error(`chaos: ${failures}: ${JSON.stringify({ operation, effects, words })}`);
  }
  const isResolved = resolved / recoverable.length >= LEAST_SHARE_RESOLVED;
  process.exitCode = failuresOf(writ.scores).length + sandboxesLeft > 0 || !isResolved ? 1 : 0;
} catch (error) {
  console.error(error);
  process.exitCode = 1;
} finally {
  for (const caller of [withWrit.mcp, without.mcp, without.sdk]) await caller?.stop();
  await stack.stop().finally(world.stop).finally(ledger.stop);
}
// After a failure, other callers are still waiting.
process.exit();
