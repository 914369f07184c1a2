import type { Manifest } from '../../shared/record.js';
import type { AgentConnection } from '../agent/connection.js';
import { sendStart } from '../agent/start.js';

const NAME = 'warm-up';

/** Runs an empty command, so that a template's memory has the shell, and the agent's compiled code for a command. */
export async function warmUp(agent: AgentConnection, limits: Manifest['limits']): Promise<void> {
  await sendStart(agent, { limits }, NAME, { program: { command: ':' }, timeoutMs: 60_000 });
  await agent.call({ type: 'wait', name: NAME });
  await agent.call({ type: 'forget', name: NAME });
}
