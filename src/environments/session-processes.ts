import type { Attached, Sandbox } from '../sandboxes/provider.js';

/** A process that serves one action after another: an interpreter, an MCP server or a browser. */
export interface SessionProcess {
  name: string;
  attached: Attached;
}

export const INTERPRETER_PREFIX = 'interpreter-';

export async function runningSessionProcesses(
  { provider, id }: Sandbox,
  prefix: string,
): Promise<SessionProcess[]> {
  const running: SessionProcess[] = [];
  for (const name of provider.processNames(id).filter((one) => one.startsWith(prefix))) {
    const attached = await provider.attach(id, name);
    if (attached && !attached.hasEnded()) running.push({ name, attached });
  }
  return running;
}
