import { dockerAt, HELPER_IMAGE } from '../test/support/docker-engine.js';
import { shell } from '../test/support/stack.js';
import { percentile, timed } from './measure.js';

const WARM_UP_ROUNDS = 10;
const ROUNDS = 50;

/** Each contender gives its time, and returns only when it has cleaned up, so that none slows the next. */
export async function measureLatency({ onBubblewrap, onDocker, socketPath }) {
  const docker = dockerAt(socketPath);
  const contenders = {
    bubblewrap: () => throughWrit(onBubblewrap),
    bareDocker: () => timed(() => throughDocker(docker)),
    writOnDocker: () => throughWrit(onDocker),
  };
  const times = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const [name, contender] of Object.entries(contenders)) {
      const ms = await contender();
      if (round >= 0) times[name].push(ms);
    }
  }
  return Object.fromEntries(
    Object.entries(times).map(([name, all]) => [
      name,
      { p50: percentile(all, 0.5), p95: percentile(all, 0.95) },
    ]),
  );
}

/** From asking for the ticket to having the Observation. */
async function throughWrit(stack) {
  let observation;
  const ms = await timed(async () => {
    observation = await stack.execute(shell('true'));
  });
  if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
  await stack.released(observation.operationId);
  return ms;
}

async function throughDocker(docker) {
  const container = await docker.createContainer({
    Image: HELPER_IMAGE,
    Cmd: ['/bin/true'],
    HostConfig: { NetworkMode: 'none' },
  });
  await container.start();
  const { StatusCode } = await container.wait();
  await container.remove();
  if (StatusCode !== 0) throw new Error(`true exited ${StatusCode}`);
}
