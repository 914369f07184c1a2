import type { Sandbox } from '../sandboxes/provider.js';
import type { SandboxProcess } from '../sandboxes/sandbox-process.js';

/** A process that serves one action after another: an interpreter, an MCP server or a browser. */
export interface SessionProcess {
  name: string;
  attached: SandboxProcess;
}

export const INTERPRETER_PREFIX = 'interpreter-';
export const SERVER_PREFIX = 'server-';

/** Lists the sandbox's running processes whose names start with `prefix`. */
export async function runningSessionProcesses(
  { provider, id }: Sandbox,
  prefix: string,
): Promise<SessionProcess[]> {
  const running: SessionProcess[] = [];
  for (const name of (await provider.processNames(id)).filter((one) => one.startsWith(prefix))) {
    const attached = await provider.attach(id, name);
    if (attached && !(await attached.hasEnded())) running.push({ name, attached });
  }
  return running;
}
