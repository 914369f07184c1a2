import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, table, wantsJson } from '../print.js';
import { withProgress } from '../progress.js';

export async function sweep(options: CommonOptions): Promise<void> {
  const client = await connect(options, { startIfDown: true });
  const report = await withProgress((progress) => {
    progress.show('Sweeping');
    return client.sweep();
  });
  if (wantsJson(options)) return printJson(report);
  const rows = [
    ['Operations given a new workflow', report.restarted],
    ['Operations still unknown', report.unknown],
    ['Leftover sandboxes removed', report.sandboxesRemoved],
    ['Sandboxes that the ledger does not know', report.straySandboxes.join(', ') || 0],
    ['Hosts that did not answer', report.hostsAway.join(', ') || 0],
    ['Operations expired by retention', report.operationsExpired],
    ['Stored files removed', report.blobsRemoved],
  ];
  await printLines(table(rows.map((row) => row.map(String))));
}
