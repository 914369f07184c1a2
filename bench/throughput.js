import pLimit from 'p-limit';
import { shell } from '../test/support/stack.js';
import { byTurns, median, must, ratio, timed } from './measure.js';

const AT_ONCE = 16;

/** Writ's clean-up counts, as Docker's does. */
export async function throughput({ onBubblewrap, onDocker, peers }) {
  const rateOf = (count, one, cleanUp) => async () => {
    const tookMs = await timed(async () => {
      const results = await pLimit(AT_ONCE).map(Array(count).fill(), one);
      for (const result of results.slice(-2 * AT_ONCE)) await cleanUp?.(result);
    });
    return (1000 * count) / tookMs;
  };
  const through = (stack, count) =>
    rateOf(
      count,
      () => must(stack, shell('true')),
      ({ operationId }) => stack.released(operationId),
    );
  const rates = await byTurns(
    {
      writ: through(onBubblewrap, 64),
      docker: rateOf(32, peers.docker),
      sandboxRuntime: rateOf(32, peers.sandboxRuntime),
      onDocker: through(onDocker, AT_ONCE),
    },
    { rounds: 5, warmUps: 1 },
  );
  const row = (name, ours, theirs, target) =>
    ratio(name, median(rates[ours]), median(rates[theirs]), 'a second', target);
  return [
    row('Fresh sandboxes, 16 at once, against Docker', 'writ', 'docker', { atLeast: 3 }),
    row('Fresh sandboxes, 16 at once, against sandbox-runtime', 'writ', 'sandboxRuntime'),
    row('On Docker: fresh sandboxes, 16 at once, against Docker', 'onDocker', 'docker'),
  ];
}
