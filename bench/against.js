// Times this checkout and an earlier commit by turns, and exits 1 if this checkout is over 10% slower.
// usage: node bench/against.js COMMIT

import { delimiter, dirname } from 'node:path';
import { table } from '../dist/cli/print.js';
import { findTemporal } from '../dist/local/temporal-program.js';
import { change, Stack, shell } from '../test/support/stack.js';
import { buildRelease } from '../test/upgrade/release.js';
import { byTurns, median, must, timeOf } from './measure.js';

const AT_MOST = 1.1;
const works = {
  'A fresh sandbox': shell('true'),
  'A ready environment': shell('true', { environment: { id: 'ready' } }),
};

const [commit] = process.argv.slice(2);
if (!commit) {
  console.error('Name the commit to compare with.');
  process.exit(2);
}
const options = {
  config: { sandbox: { provider: 'bubblewrap' } },
  env: { PATH: dirname(findTemporal()) + delimiter + process.env.PATH },
};
const stacks = [];
try {
  for (const version of [Stack, await buildRelease(commit)]) stacks.push(await version.start(options));
  const [now, earlier] = stacks;
  for (const stack of stacks) await must(stack, change('ready', 'create'));
  const lines = [['Work', 'Now', commit, 'Ratio']];
  for (const [name, request] of Object.entries(works)) {
    const times = await byTurns(
      { now: () => timeOf(now, request), earlier: () => timeOf(earlier, request) },
      { rounds: 100, warmUps: 20 },
    );
    const [nowMs, earlierMs] = [median(times.now), median(times.earlier)];
    lines.push([
      name,
      `${nowMs.toFixed(1)} ms`,
      `${earlierMs.toFixed(1)} ms`,
      (nowMs / earlierMs).toFixed(2),
    ]);
    if (nowMs > AT_MOST * earlierMs) process.exitCode = 1;
  }
  for (const stack of stacks) await must(stack, change('ready', 'destroy'));
  console.log(table(lines).join('\n'));
} finally {
  await Promise.all(stacks.map((stack) => stack.stop()));
}
