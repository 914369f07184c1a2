import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../test/support/processes.js';
import { shell } from '../test/support/stack.js';
import { percentile, ratio, timed } from './measure.js';

const WARM_UP_ROUNDS = 10;
const ROUNDS = 60;
const SENDERS = 32;

/** The flood's senders never wait for an outcome, and try again a little after each refusal. */
export async function fairness({ startStack }) {
  const stack = await startStack();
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
    for (const id of flood.admitted.toReversed()) await greedy.cancel(id);
    return [
      ratio("One tenant's p95 beside another's flood, against its usual", flooded, usual, 'ms', {
        atMost: 3,
      }),
    ];
  } finally {
    flood.isOn = false;
  }
}
