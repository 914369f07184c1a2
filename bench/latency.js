import { readFileSync } from 'node:fs';
import { dockerAt } from '../test/support/docker-engine.js';
import { eventually } from '../test/support/processes.js';
import { change, shell } from '../test/support/stack.js';
import { byTurns, median, must, ratio, timed, timeOf } from './measure.js';

/** The agent's resident memory, with the pages that all sandboxes share, and the private memory of the engine's shim. */
async function memoryOfOnlySandbox(socketPath) {
  const docker = dockerAt(socketPath);
  const list = () => docker.listContainers({ filters: { label: ['writ.sandbox'] } });
  const [{ Id }] = await eventually('one sandbox to be left', () =>
    list().then((all) => all.length === 1 && all),
  );
  const field = (pid, name) =>
    Number(new RegExp(`^${name}:\\s+(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
  const { Pid } = (await docker.getContainer(Id).inspect()).State;
  return 1024 * (field(Pid, 'VmRSS') + field(field(Pid, 'PPid'), 'RssAnon'));
}

export async function latency({ onBubblewrap, onDocker, peers, socketPath }) {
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
  const idleBytes = await memoryOfOnlySandbox(socketPath);
  for (const stack of stacks) await must(stack, change('ready', 'destroy'));
  const row = (name, ours, theirs, target) =>
    ratio(name, median(times[ours]), median(times[theirs]), 'ms', target);
  return [
    row('A fresh sandbox, against Docker create to remove', 'fresh', 'docker', { atMost: 0.25 }),
    row('A fresh sandbox, against sandbox-runtime', 'fresh', 'sandboxRuntime'),
    row('A ready environment, against the floor', 'ready', 'floor', { atMost: 2.5 }),
    row('A ready environment, against Docker exec', 'ready', 'dockerExec', { atMost: 1 }),
    row('On Docker: a fresh sandbox, against Docker create to remove', 'freshOnDocker', 'docker', {
      atMost: 1.5,
    }),
    row('On Docker: a ready environment, against Docker exec', 'readyOnDocker', 'dockerExec', { atMost: 2 }),
    { name: "On Docker: an idle sandbox's agent and shim", figure: idleBytes / 1e6, unit: 'MB', atMost: 60 },
  ];
}
