import { followOutput } from '../dist/client/follow-output.js';
import { shell } from '../test/support/stack.js';
import { amount, memoryRiseMb } from './measure.js';

const GB = 1e9;

/** One command prints 1 GB and writes 1 GB. A client follows the first and then fetches the second. */
export async function streaming({ onBubblewrap: stack }) {
  const riseMb = await memoryRiseMb(stack.status.pids.worker, async () => {
    const command = `yes row | head -c ${GB}; yes data | head -c ${GB} > big.bin`;
    const { operationId } = await stack.client.submit(shell(command, { artifacts: ['big.bin'] }));
    let received = 0;
    const count = async (_, bytes) => {
      received += bytes.length;
    };
    const observation = await followOutput(stack.client, operationId, { write: count });
    if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
    for await (const bytes of (await stack.client.download(observation.artifacts[0].uri)).content)
      await count('', bytes);
    if (received !== 2 * GB) throw new Error(`Received ${received} bytes`);
  });
  return [
    amount("The worker's rise in memory for 1 GB of output and a 1 GB artifact", riseMb, 'MB', {
      atMost: 100,
    }),
  ];
}
