import type { SweepReport } from '../../shared/temporal-names.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, table, wantsJson } from '../print.js';
import { withProgress } from '../progress.js';

export async function sweep(options: CommonOptions): Promise<number> {
  const client = await connect(options, { startIfDown: true });
  const report = await withProgress((progress) => {
    progress.show('Sweeping');
    return client.sweep();
  });
  await (wantsJson(options) ? printJson(report) : printLines(describeSweep(report)));
  return report.failures.length > 0 ? 1 : 0;
}

function describeSweep(report: SweepReport): string[] {
  const rows = [
    ['Operations given a new workflow', report.restarted],
    ['Operations still unknown', report.unknown],
    ['Leftover sandboxes removed', report.sandboxesRemoved],
    ['Sandboxes that the ledger does not know', report.straySandboxes.join(', ') || 0],
    ['Hosts that did not answer', report.hostsAway.join(', ') || 0],
    ['Operations expired by retention', report.operationsExpired],
    ['Stored files removed', report.blobsRemoved],
  ];
  return [...table(rows.map((row) => row.map(String))), ...report.failures];
}
