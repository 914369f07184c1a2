import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { shell } from '../test/support/stack.js';
import { percentile, ratio, timed } from './measure.js';

const WARM_UP_ROUNDS = 20;
const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 60);
const PAUSE_MS = 50;

/** One tenant's p95 while another sends a stalling input again and again, against its p95 alone. */
export async function stalls({ startStack }) {
  // A process of its own, so that sending megabytes and serving a target do not delay the stopwatch.
  const sender = fork(new URL('./stalls-sender.js', import.meta.url));
  const hasFailed = once(sender, 'exit').then(() => Promise.reject(new Error('The sender has ended')));
  const reply = async () => (await Promise.race([once(sender, 'message'), hasFailed]))[0];
  const ask = (message) => sender.send(message) && reply();
  try {
    const { inputs, targets } = await reply();
    const stack = await startStack({ targets });
    const { url, token } = stack.status;
    const modest = stack.clientWith(token, 'modest');
    async function timesOf(rounds) {
      const times = [];
      while (times.length < rounds) {
        await sleep(PAUSE_MS);
        const run = async () => {
          const observation = await modest.submit(shell('true'), '60s');
          if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
        };
        times.push(await timed(run));
      }
      return times;
    }

    await timesOf(Math.min(WARM_UP_ROUNDS, ROUNDS));
    const quiet = [];
    const loaded = [];
    for (const input of inputs.filter((name) => name.includes(process.env.BENCH_INPUT ?? ''))) {
      // Quiet rounds come before each input, so that a change in the machine's load falls on both figures.
      quiet.push(...(await timesOf(ROUNDS / 4)));
      await ask({ start: input, url, token });
      loaded.push([input, percentile(await timesOf(ROUNDS), 0.95)]);
      await ask({ stop: true });
    }
    return loaded.map(([input, p95]) =>
      ratio(`One tenant's p95 beside ${input}, against its quiet p95`, p95, percentile(quiet, 0.95), 'ms', {
        atMost: 3,
      }),
    );
  } finally {
    hasFailed.catch(() => {});
    sender.kill();
  }
}
