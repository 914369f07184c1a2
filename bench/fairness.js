// One tenant's times while another floods the queue. Alone: node bench/fairness.js [QUOTA AS JSON]

import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { eventually } from '../test/support/processes.js';
import { Stack, shell } from '../test/support/stack.js';
import { percentile, timed } from './measure.js';

const WARM_UP_ROUNDS = 10;
const ROUNDS = 60;
const SENDERS = 32;

/** The flood's senders never wait for an outcome, and try again a little after each refusal. */
export async function measureFairness(quota) {
  const stack = await Stack.start({
    config: { sandbox: { provider: 'bubblewrap' }, quotas: { tenant: quota } },
  });
  const [modest, greedy] = ['modest', 'greedy'].map((tenant) => stack.clientWith(stack.status.token, tenant));
  const once = () =>
    timed(async () => {
      const observation = await modest.submit(shell('true'), '60s');
      if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
    });
  async function p95Of(rounds) {
    const times = [];
    while (times.length < rounds) {
      times.push(await once());
      await sleep(100);
    }
    return percentile(times, 0.95);
  }

  const flood = { admitted: [], refused: 0, isOn: true };
  async function keepSending() {
    while (flood.isOn) {
      const { operationId, error } = await greedy.submit(shell('true'));
      if (!error) flood.admitted.push(operationId);
      else if (error.code !== 'quota_exceeded') throw new Error(error.message);
      else await sleep(100, flood.refused++);
    }
  }
  try {
    await p95Of(WARM_UP_ROUNDS);
    const usual = await p95Of(ROUNDS);
    const senders = Promise.all(Array.from({ length: SENDERS }, keepSending));
    await Promise.race([
      senders,
      eventually('a backlog', () => flood.admitted.length > 200 || flood.refused, 120_000),
    ]);
    const flooded = await p95Of(ROUNDS);
    flood.isOn = false;
    await senders;
    const backlog = (await greedy.list({ status: 'running', limit: 1000 })).length;
    for (const id of flood.admitted.toReversed()) await greedy.cancel(id);
    return {
      usual,
      flooded,
      ratio: flooded / usual,
      backlog,
      admitted: flood.admitted.length,
      refused: flood.refused,
    };
  } finally {
    flood.isOn = false;
    await stack.stop();
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url))
  console.log(await measureFairness(JSON.parse(process.argv[2] ?? '{}')));
