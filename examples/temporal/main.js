// Runs your own Temporal worker on Writ's Temporal server. `writ status --json` prints the address.
// usage: TEMPORAL_ADDRESS=... node main.js
import { fileURLToPath } from 'node:url';
import { Client } from '@temporalio/client';
import { NativeConnection, Worker } from '@temporalio/worker';
import { ticketActivities } from 'writ';
import { connect } from 'writ/local';

const connection = await NativeConnection.connect({ address: process.env.TEMPORAL_ADDRESS });
const worker = await Worker.create({
  connection,
  taskQueue: 'agent',
  workflowsPath: fileURLToPath(new URL('./workflows.js', import.meta.url)),
  activities: ticketActivities(await connect()),
});
const start = { taskQueue: 'agent', workflowId: crypto.randomUUID(), args: ['echo built'] };
console.log(await worker.runUntil(new Client({ connection }).workflow.execute('build', start)));
await connection.close();
