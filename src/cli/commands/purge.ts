import { createInterface } from 'node:readline/promises';
import { payloadOf } from '../../shared/dsse.js';
import type { PurgeList } from '../../shared/tenant-data.js';
import { countOf } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines } from '../print.js';
import { withProgress } from '../progress.js';
import { usageError } from '../usage-error.js';

export async function purge(options: CommonOptions & { yes?: boolean }): Promise<void> {
  const { tenant, yes } = options;
  if (tenant === undefined) throw usageError('A purge has no default tenant. Name one with --tenant');
  if (!yes && !(await isConfirmed(tenant)))
    throw usageError('Nothing was purged. It cannot be undone, so confirm it with --yes');
  const { admin } = await connect(options, { startIfDown: true });
  const envelope = await withProgress((progress) => admin.purge((message) => progress.show(message)));
  await printJson(envelope);
  const { rows, files, workflowHistories, hostsPending }: PurgeList = JSON.parse(
    payloadOf(envelope).toString(),
  );
  const deleted = [
    countOf(rows.operations ?? 0, 'operation'),
    countOf(files.length, 'stored file'),
    countOf(rows.secrets ?? 0, 'secret'),
    countOf(workflowHistories, 'workflow'),
  ];
  await printLines(
    [
      `Purged tenant ${tenant}: ${deleted.join(', ')}.`,
      ...hostsPending.map((host) => `Host ${host} does not answer, and removes its part when it is back.`),
    ],
    'stderr',
  );
}

async function isConfirmed(tenant: string): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  const lines = createInterface({ input: process.stdin, output: process.stderr });
  const typed = await lines
    .question(`This deletes all of tenant ${tenant} for good. Type its name to go on: `)
    .catch(() => '');
  lines.close();
  return typed.trim() === tenant;
}
