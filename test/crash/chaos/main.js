// Runs the same writes through Writ and through a plain Temporal activity, under the same seeded faults.
// usage: npm run chaos -- [--operations 1000] [--seed 1]

import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import pLimit from 'p-limit';
import { table } from '../../../dist/cli/print.js';
import { eventually } from '../../support/processes.js';
import { Stack } from '../../support/stack.js';
import { freeze, reset, terminate } from '../support/disturbances.js';
import { kinds, startWorkloads, untruthsIn } from '../support/workloads.js';
import { plainContender, writContender } from './contenders.js';
import { losses, planOf, TIMEOUT_MS } from './plan.js';

const AT_ONCE = 16;
const RECOVERABLE = ['key', 'lookup', 'sql'];
const LEAST_SHARE_RESOLVED = 0.99;

const { values } = parseArgs({
  options: { operations: { type: 'string', default: '1000' }, seed: { type: 'string', default: '1' } },
});
if (!/^[1-9]\d{1,4}$/.test(values.operations) || !/^\d{1,9}$/.test(values.seed)) {
  console.error('chaos: --operations takes 10 to 99999, and --seed a whole number.');
  process.exit(2);
}
const plan = planOf(Number(values.seed), Number(values.operations));

async function run(contender, prefix, { stack, world, client }) {
  const strikes = {
    'kill the worker': () => contender.killWorker(),
    'kill Temporal': () => stack.crash('temporal'),
    'freeze the worker': async () => freeze(await contender.workerPid(), TIMEOUT_MS + 1000),
    'terminate a workflow': async (id) => terminate(client, await contender.workflowOf(id)),
    'reset a workflow': async (id) => reset(client, await contender.workflowOf(id)),
  };
  const isWhole = () => client.workflowService.describeNamespace({ namespace: 'default' }).catch(() => false);
  const oneBlowAtATime = pLimit(1);
  await pLimit(AT_ONCE).map(plan, async ({ kind, lost, blow }, at) => {
    const id = `${prefix}-${at}-${kind}`;
    if (at % 100 === 0) console.error(`chaos: ${contender.name}, ${at} of ${plan.length}`);
    for (const loss of lost) world.lose(kind, id, ...losses[loss]);
    await contender.start(kind, id);
    if (blow) {
      await sleep(blow.afterMs);
      await oneBlowAtATime(() => strikes[blow.name](id).then(() => eventually('Temporal', isWhole)));
    }
    await contender.answer(id);
  });
  const words = await pLimit(AT_ONCE).map(plan, ({ kind }, at) =>
    contender.lastWord(kind, `${prefix}-${at}-${kind}`),
  );
  // A send that lands late must have landed before the count.
  await sleep(TIMEOUT_MS);
  return pLimit(4).map(words, async (word, at) => {
    const { kind } = plan[at];
    const isUnknown = ['unknown', 'running'].includes(word.status);
    const untruths = untruthsIn(word, await world.effectsOf(kind, `${prefix}-${at}-${kind}`));
    return { kind, operations: 1, resolved: Number(!isUnknown), unknown: Number(isUnknown), ...untruths };
  });
}

const sum = (results, field) => results.reduce((total, result) => total + result[field], 0);
const FIELDS = {
  operations: 'OPERATIONS',
  duplicates: 'DUPLICATES',
  resolved: 'RESOLVED WITHOUT A PERSON',
  unknown: 'LEFT UNKNOWN',
  wrongEffect: 'WRONG EFFECT',
};
const row = (name, results) => [name, ...Object.keys(FIELDS).map((field) => String(sum(results, field)))];

const world = await startWorkloads();
const stack = await Stack.start({ config: { targets: world.targets } });
const connection = await Connection.connect({ address: stack.status.temporal.address });
const parts = { stack, world, client: new Client({ connection }) };
let plain;
try {
  const writ = await run(writContender(parts), 'writ', parts);
  await stack.client.sweep();
  const sandboxesLeft = stack.sandboxes().length;
  plain = await plainContender(parts);
  const both = { Writ: writ, [plain.name]: await run(plain, 'plain', parts) };

  const byKind = Object.entries(both).flatMap(([name, results]) =>
    kinds.map((kind) =>
      row(
        `${name}: ${kind}`,
        results.filter((result) => result.kind === kind),
      ),
    ),
  );
  const totals = Object.entries(both).map(([name, results]) => row(name, results));
  console.log(table([['', ...Object.values(FIELDS)], ...totals, [], ...byKind]).join('\n'));

  const recoverable = writ.filter(({ kind }) => RECOVERABLE.includes(kind));
  const share = sum(recoverable, 'resolved') / recoverable.length;
  const untrue = sum(writ, 'duplicates') + sum(writ, 'falseVerified') + sum(writ, 'wrongEffect');
  console.log(
    `\nSeed ${values.seed}: ${plan.flatMap(({ lost }) => lost).length} lost sends planned, ${plan.filter(({ blow }) => blow).length} blows.`,
  );
  console.log(
    `With a key, a lookup plus settleMs, or SQL, Writ resolved ${(100 * share).toFixed(1)}% without a person.`,
  );
  console.log(`False verified: ${sum(writ, 'falseVerified')}. Sandboxes left: ${sandboxesLeft}.`);
  process.exitCode = untrue + sandboxesLeft > 0 || share < LEAST_SHARE_RESOLVED ? 1 : 0;
} finally {
  await plain?.stop();
  await connection.close();
  await stack.stop().finally(world.stop);
}
