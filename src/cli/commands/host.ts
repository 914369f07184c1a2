import { setTimeout as sleep } from 'node:timers/promises';
import type { HostListing } from '../../shared/placement.js';
import { countOf } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList } from '../print.js';
import { withProgress } from '../progress.js';

const POLL_INTERVAL_MS = 500;

export async function ls(options: CommonOptions): Promise<void> {
  await printList(await (await connect(options)).admin.listHosts(), options, {
    HOST: (one) => one.name,
    ID: (one) => one.id,
    STATE: ({ state, isDraining, isLowOnDisk }) =>
      [state, isDraining && 'draining', isLowOnDisk && 'low on disk'].filter(Boolean).join(', '),
    RUNNING: (one) => `${one.running}/${one.slots}`,
    ENVIRONMENTS: (one) => String(one.environments),
    PROVIDERS: ({ offers }) =>
      offers.flatMap(({ provider, isolation }) => (isolation ? `${provider} (${isolation})` : [])).join(', '),
  });
}

export async function drain(name: string, options: CommonOptions & { wait?: boolean }): Promise<void> {
  const { admin } = await connect(options);
  let host: HostListing | undefined = await admin.changeHost(name, 'drain');
  const { id } = host;
  if (options.wait === false) return printLines([`Host ${name} takes no new work.`]);
  await withProgress(async (progress) => {
    do {
      progress.show(`Waiting for ${countOf(host?.running ?? 0, 'operation')} on ${name}`);
      await sleep(POLL_INTERVAL_MS);
      host = (await admin.listHosts()).find((one) => one.id === id);
    } while (host?.running);
  });
  await printLines([
    `Host ${name} is drained, until \`writ host resume\`.`,
    ...(host?.environments
      ? [
          `It keeps ${countOf(host.environments, 'environment')}, which outlive its worker but not its machine. Pause them to move them.`,
        ]
      : []),
  ]);
}

export async function resume(name: string, options: CommonOptions): Promise<void> {
  await (await connect(options)).admin.changeHost(name, 'resume');
  await printLines([`Host ${name} takes work again.`]);
}

export async function forget(name: string, options: CommonOptions): Promise<void> {
  await (await connect(options)).admin.changeHost(name, 'forget');
  await printLines([
    `Host ${name} is forgotten. What it had begun is settled from the targets' records, or stays unknown.`,
  ]);
}
