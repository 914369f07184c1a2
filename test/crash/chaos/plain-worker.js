// The same writes as one would first write them on Temporal: one activity each.
// usage: node plain-worker.js TEMPORAL_ADDRESS BUNDLE SHOP_ORIGIN DATABASE_URL

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { NativeConnection, Worker } from '@temporalio/worker';
import pg from 'pg';
import { curlOrder } from '../support/workloads.js';

const [address, codePath, shop, databaseUrl] = process.argv.slice(2);

async function insert(id) {
  const client = new pg.Client(databaseUrl).on('error', () => {});
  await client.connect();
  try {
    await client.query('BEGIN');
    await client.query('INSERT INTO payments (ref) VALUES ($1)', [id]);
    await client.query('COMMIT');
  } finally {
    await client.end();
  }
}

async function write({ kind, id, timeoutMs }) {
  if (kind === 'sql') return insert(id);
  if (kind === 'shell')
    return void (await promisify(execFile)('sh', ['-c', curlOrder(shop, id)], {
      env: { PATH: process.env.PATH },
    }));
  const response = await fetch(`${shop}/orders`, {
    method: 'POST',
    // Where the target takes a key, a careful author sends one.
    headers: kind === 'key' ? { 'Idempotency-Key': id } : {},
    body: JSON.stringify({ ref: id }),
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

const connection = await NativeConnection.connect({ address });
const worker = await Worker.create({
  connection,
  taskQueue: 'plain',
  workflowBundle: { codePath },
  activities: { write },
});
console.log(`Worker ${process.pid} is ready.`);
await worker.run();
