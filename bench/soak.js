// Runs many actions in one environment, with a restart of everything halfway, and compares the last with the first.
// usage: node bench/soak.js [ACTIONS]

import pLimit from 'p-limit';
import { change, Stack, shell } from '../test/support/stack.js';
import { percentile, timed } from './measure.js';

const actions = Number(process.argv[2] ?? 10_000);
if (!Number.isInteger(actions) || actions < 100 || actions > 100_000) {
  console.error('soak: give a number of actions from 100 to 100000.');
  process.exit(2);
}

const stack = await Stack.start({ config: { sandbox: { provider: 'bubblewrap' } } });
const environment = { id: 'soak' };
const times = [];
const act = (count) =>
  pLimit(4).map(Array(count).fill(), async () =>
    times.push(await timed(() => stack.execute(shell('echo >> count', { environment })))),
  );
try {
  await stack.execute(change(environment.id, 'create'));
  await act(Math.floor(actions / 2));
  await stack.cli(['down']);
  await stack.up();
  await act(Math.ceil(actions / 2));
  const counted = Number((await stack.execute(shell('wc -l < count', { environment }))).result?.stdout.text);
  const tenth = Math.floor(actions / 10);
  const ratio = percentile(times.slice(-tenth), 0.5) / percentile(times.slice(0, tenth), 0.5);
  console.log(
    `${counted} of ${actions} actions left their line. The last tenth took ${ratio.toFixed(2)} times as long as the first.`,
  );
  process.exitCode = counted === actions ? 0 : 1;
} finally {
  await stack.execute(change(environment.id, 'destroy'));
  await stack.stop();
}
