// Measures Writ beside bare Docker in one run, and exits 1 if a target is missed.

import { cpus } from 'node:os';
import { table } from '../dist/cli/print.js';
import { dockerObstacle, dockerSettings, startDockerEngine } from '../test/support/docker-engine.js';
import { Stack } from '../test/support/stack.js';
import { measureEgress } from './egress.js';
import { IDLE_ENVIRONMENTS, measureIdleMb, measureTemplateStart, TEMPLATE_FILES } from './environments.js';
import { measureFairness } from './fairness.js';
import { measureLatency } from './latency.js';
import { measureMemory } from './memory.js';

if (dockerObstacle()) {
  console.error('The benchmark starts a private Docker engine, which needs root: run `sudo npm run bench`.');
  process.exit(1);
}

const running = [];
const keep = (part) => running.unshift(part) && part;
try {
  const { socketPath } = keep(await startDockerEngine());
  const onBubblewrap = keep(await Stack.start({ config: { sandbox: { provider: 'bubblewrap' } } }));
  const onDocker = keep(await Stack.start({ config: { sandbox: dockerSettings(socketPath) } }));

  console.error('Timing fresh sandboxes');
  const { bubblewrap, bareDocker, writOnDocker } = await measureLatency({
    onBubblewrap,
    onDocker,
    socketPath,
  });
  console.error('Timing lasting environments');
  const idleMb = await measureIdleMb(onBubblewrap);
  const starts = await measureTemplateStart(onBubblewrap);
  console.error('Passing 2 GB through the worker');
  const riseMb = await measureMemory(onBubblewrap);
  console.error('Downloading through the proxy');
  const downloads = await measureEgress({ provider: 'bubblewrap' });
  const [onRelay] = await measureEgress(dockerSettings(socketPath), 1);

  console.error('Flooding the queue');
  const flood = await measureFairness();

  const ratioOf = ({ p50 }) => p50 / bareDocker.p50;
  const row = (name, times, target = '') => [
    name,
    `${times.p50.toFixed(0)} ms`,
    `${times.p95.toFixed(0)} ms`,
    ratioOf(times).toFixed(2),
    target,
  ];
  const [isFast, isFlat] = [ratioOf(bubblewrap) <= 0.5, riseMb < 100];
  const verdict = (met) => (met ? 'met' : 'MISSED');
  const lines = table([
    ['Fresh sandbox running `true`', 'p50', 'p95', 'ratio', 'target'],
    row('Bare Docker: create, start, wait, remove', bareDocker),
    row('Writ on bubblewrap: ticket to Observation', bubblewrap, `at most 0.50: ${verdict(isFast)}`),
    row('Writ on Docker: ticket to Observation', writOnDocker),
  ]);
  console.log(
    `${cpus().length} x ${cpus()[0].model}, Node ${process.versions.node}\n\n${lines.join('\n')}\n`,
  );
  console.log(
    `1 GB of output and a 1 GB artifact raise the worker's memory by ${riseMb.toFixed(0)} MB (under 100: ${verdict(isFlat)})`,
  );

  const [isLight, isShared] = [idleMb < 15, starts.template <= 2 * starts.empty];
  console.log(
    `Each of ${IDLE_ENVIRONMENTS} idle environments costs ${idleMb.toFixed(1)} MB (under 15: ${verdict(isLight)})`,
  );
  console.log(
    `A start from a template of ${TEMPLATE_FILES} files takes ${starts.template.toFixed(0)} ms, and an empty one ${starts.empty.toFixed(0)} ms: ratio ${(starts.template / starts.empty).toFixed(2)} (at most 2: ${verdict(isShared)}). Its first use on a host took ${starts.firstUse.toFixed(0)} ms`,
  );

  const isFair = flood.ratio <= 3;
  console.log(
    `Beside a tenant with ${flood.backlog} operations queued, another's p95 is ${flood.flooded.toFixed(0)} ms, and usually ${flood.usual.toFixed(0)} ms: ratio ${flood.ratio.toFixed(2)} (at most 3: ${verdict(isFair)})`,
  );

  const keepsUp = ({ direct, proxied, riseMb }) => proxied >= direct / 2 && riseMb < 100;
  const download = ({ name, direct, proxied, riseMb }) => [
    name,
    ...[direct, proxied].map((speed) => `${speed.toFixed(0)} MB/s`),
    (proxied / direct).toFixed(2),
    `${riseMb.toFixed(0)} MB`,
    `at least 0.50, under 100 MB: ${verdict(keepsUp({ direct, proxied, riseMb }))}`,
  ];
  const downloadLines = table([
    ['A 1 GB download', 'direct', 'proxied', 'ratio', 'memory', 'target'],
    ...[...downloads, { ...onRelay, name: `${onRelay.name}, on Docker` }].map(download),
  ]);
  console.log(`\n${downloadLines.join('\n')}`);
  // Opened TLS and Docker's relay are known to miss (docs/performance.md), and do not fail the run.
  const unopened = downloads.filter(({ isOpened }) => !isOpened);
  process.exitCode = isFast && isFlat && isLight && isShared && isFair && unopened.every(keepsUp) ? 0 : 1;
} finally {
  for (const part of running) await part.stop();
}
