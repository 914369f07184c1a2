import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, processesWith, uniqueSeconds } from '../test/support/processes.js';
import { byTurns, percentile, ratio, timed } from './measure.js';

export const SLOTS = 16;

/** Every slot of the host is taken by a command that sleeps. The host's own /proc says when one is gone. */
export async function cancel({ onBubblewrap: stack, peers }) {
  const begin = async () => {
    const seconds = uniqueSeconds(500);
    const operationId = await stack.begin(`echo begun; sleep ${seconds} & sleep ${seconds} & wait`);
    await eventually('both processes', () => processesWith(seconds).length === 2);
    return { operationId, pids: processesWith(seconds) };
  };
  const busy = [];
  while (busy.length < SLOTS) busy.push(await begin());
  const cancelOne = async () => {
    const { operationId, pids } = busy.shift();
    let answer;
    const tookMs = await timed(async () => {
      answer = stack.client.cancel(operationId, '30s');
      for (let looks = 0; looks < 30_000 && pids.some((pid) => existsSync(`/proc/${pid}`)); looks++)
        await sleep(1);
    });
    if ((await answer).status !== 'cancelled') throw new Error(`${operationId} was not cancelled`);
    await stack.released(operationId);
    busy.push(await begin());
    return tookMs;
  };
  const times = await byTurns(
    { cancel: cancelOne, floor: () => timed(peers.floor) },
    { rounds: 40, warmUps: 5 },
  );
  for (const { operationId } of busy) await stack.client.cancel(operationId, '30s');
  return [
    ratio(
      "Cancel until the last process is gone, p95, against the floor's p50",
      percentile(times.cancel, 0.95),
      percentile(times.floor, 0.5),
      'ms',
      { atMost: 3 },
    ),
  ];
}
