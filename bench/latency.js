import { change, shell } from '../test/support/stack.js';
import { byTurns, median, must, ratio, timed, timeOf } from './measure.js';

export async function latency({ onBubblewrap, onDocker, peers }) {
  const stacks = [onBubblewrap, onDocker];
  const inReady = shell('true', { environment: { id: 'ready' } });
  for (const stack of stacks) await must(stack, change('ready', 'create'));
  const times = await byTurns(
    {
      fresh: () => timeOf(onBubblewrap, shell('true')),
      docker: () => timed(peers.docker),
      freshOnDocker: () => timeOf(onDocker, shell('true')),
      sandboxRuntime: () => timed(peers.sandboxRuntime),
      ready: () => timeOf(onBubblewrap, inReady),
      dockerExec: () => timed(peers.dockerExec),
      floor: () => timed(peers.floor),
      readyOnDocker: () => timeOf(onDocker, inReady),
    },
    { rounds: 30, warmUps: 10 },
  );
  for (const stack of stacks) await must(stack, change('ready', 'destroy'));
  const row = (name, ours, theirs, target) =>
    ratio(name, median(times[ours]), median(times[theirs]), 'ms', target);
  return [
    row('A fresh sandbox, against Docker create to remove', 'fresh', 'docker', { atMost: 0.5 }),
    row('A fresh sandbox, against sandbox-runtime', 'fresh', 'sandboxRuntime'),
    row('A ready environment, against the floor', 'ready', 'floor', { atMost: 2.5 }),
    row('A ready environment, against Docker exec', 'ready', 'dockerExec'),
    row('On Docker: a fresh sandbox, against Docker create to remove', 'freshOnDocker', 'docker'),
    row('On Docker: a ready environment, against Docker exec', 'readyOnDocker', 'dockerExec'),
  ];
}
