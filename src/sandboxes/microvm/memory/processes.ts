import { renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { syncToDisk } from '../../../stores/private-file.js';
import type { AgentConnection } from '../../agent/connection.js';
import type { ProcessFolder } from '../../state/process-folder.js';
import { savedProcessesIn } from './saved-sandbox.js';

/** Kills and forgets these processes of a restored VM. They are frozen, and so never run. */
export async function dropProcesses(
  agent: AgentConnection,
  names: string[],
  withinMs: number,
): Promise<void> {
  for (const name of names) {
    if (!(await agent.call({ type: 'has', name }))) continue;
    for (const type of ['kill', 'wait', 'forget'] as const)
      await agent.call({ type, name }, AbortSignal.timeout(withinMs));
  }
}

/** Gives a restored process its input and output from the saved sandbox, and claims its name in the new sandbox. */
export async function adoptProcess(
  { bootId }: AgentConnection,
  saved: string,
  name: string,
  folder: ProcessFolder,
): Promise<void> {
  renameSync(join(savedProcessesIn(saved), name), folder.path);
  // An earlier try at this sandbox may have left a claim. Its copy of the process never ran.
  rmSync(folder.marker, { force: true });
  folder.claim({ bootId });
  await syncToDisk(dirname(folder.marker));
}
