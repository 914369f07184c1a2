// Measures Writ beside its peers in one run, and exits 1 if a target is missed.
// usage: node bench/main.js [PART...]

import { cpus } from 'node:os';
import { table } from '../dist/cli/print.js';
import { dockerObstacle, dockerSettings, startDockerEngine } from '../test/support/docker-engine.js';
import { Stack } from '../test/support/stack.js';
import { artifacts } from './artifacts.js';
import { cancel, SLOTS } from './cancel.js';
import { consolePages } from './console.js';
import { diff } from './diff.js';
import { egress } from './egress.js';
import { environments } from './environments.js';
import { fairness } from './fairness.js';
import { ledgerGrowth, ledgerSize, memoryGrowth } from './growth.js';
import { help } from './help.js';
import { idle } from './idle.js';
import { kubernetes } from './kubernetes.js';
import { latency } from './latency.js';
import { microvm } from './microvm.js';
import { startPeers } from './peers.js';
import { stalls } from './stalls.js';
import { streaming } from './streaming.js';
import { throughput } from './throughput.js';
import { tools } from './tools.js';
import { verify } from './verify.js';

const parts = {
  latency,
  throughput,
  cancel,
  tools,
  artifacts,
  ledgerSize,
  ledgerGrowth,
  console: consolePages,
  help,
  environments,
  diff,
  verify,
  streaming,
  egress,
  fairness,
  stalls,
  memoryGrowth,
  idle,
  kubernetes,
  microvm,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(parts);
const refusal = dockerObstacle()
  ? 'The benchmark starts a private Docker engine, which needs root: run `sudo npm run bench`.'
  : chosen.some((name) => !Object.hasOwn(parts, name)) && `The parts are ${Object.keys(parts).join(', ')}.`;
if (refusal) {
  console.error(refusal);
  process.exit(2);
}

function lineOf({ name, figure, against, unit, atMost, atLeast }) {
  const value = against === undefined ? figure : figure / against;
  const isMet = value <= (atMost ?? value) && value >= (atLeast ?? value);
  const shown = (number) => (number === undefined ? '' : `${number.toFixed(number < 100 ? 1 : 0)} ${unit}`);
  const target = atMost ? `at most ${atMost}` : atLeast ? `at least ${atLeast}` : '';
  if (!isMet) process.exitCode = 1;
  return [
    name,
    shown(figure),
    shown(against),
    against === undefined ? '' : value.toFixed(2),
    target && `${target}: ${isMet ? 'met' : 'MISSED'}`,
  ];
}

// A peer's handler would swallow these.
for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => stopAllBut(0).finally(() => process.exit(130)));

const running = [];
const keep = (part) => running.unshift(part) && part;
const startStack = async (config) =>
  keep(await Stack.start({ config: { sandbox: { provider: 'bubblewrap' }, ...config } }));
const stopAllBut = async (count) => {
  while (running.length > count) await running.shift().stop();
};
try {
  const { socketPath } = keep(await startDockerEngine());
  const onBubblewrap = await startStack({ host: { slots: SLOTS } });
  const onDocker = await startStack({ sandbox: dockerSettings(socketPath) });
  const peers = keep(await startPeers(socketPath, onBubblewrap.status));
  const lines = [['Work', 'Writ', 'Against', 'Ratio', 'Target']];
  const shared = running.length;
  for (const name of chosen) {
    console.error(`Measuring ${name}`);
    const measured = (await parts[name]({ onBubblewrap, onDocker, peers, socketPath, startStack })).map(
      lineOf,
    );
    console.error(table(measured).join('\n'));
    lines.push(...measured);
    await stopAllBut(shared);
  }
  console.log(
    `${cpus().length} x ${cpus()[0].model}, Node ${process.versions.node}\n\n${table(lines).join('\n')}`,
  );
} finally {
  await stopAllBut(0);
}
