import { locateHome } from '../../config/home.js';
import { exposureWarning, type StackStatus, stackStatus } from '../../local/status.js';
import { type CommonOptions, notRunning } from '../connect.js';
import { printJson, printLines, table } from '../print.js';

export async function status({ json }: CommonOptions): Promise<void> {
  const stack = stackStatus(locateHome());
  if (!stack) throw notRunning();
  await (json ? printJson(stack) : printLines(describeStack(stack)));
}

export function describeStack({ url, temporal, pids, home }: StackStatus): string[] {
  const processes = Object.entries(pids)
    .filter(([name, pid]) => pid || temporal.ui || ['worker', 'keeper'].includes(name))
    .map(([name, pid]) => `${name} ${pid ?? 'down'}`);
  return table([
    ['Gateway', url],
    ...(temporal.ui ? [['Temporal UI', temporal.ui]] : []),
    ['Temporal', temporal.address],
    ['Processes', processes.join(', ')],
    ['Home', home],
    ...(temporal.exposure ? [['Warning', exposureWarning(temporal.exposure)]] : []),
  ]);
}
