// Callers that go through the official MCP client.

import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ROOT } from '../../support/processes.js';
import { firstWorkflowOf, lastObservation } from './ledger.js';
import { McpAgent } from './mcp-agent.js';
import { kindsByCaller, TIMEOUT_MS } from './plan.js';
import { isOpen } from './score.js';

/** Gives each operation to an idle agent, or to a new one with a subject of its own. */
function agentPool(tally, serverFor) {
  const [agents, idle, runs] = [[], [], new Map()];
  const killed = { call: 0, effect: 0, answer: 0 };
  function newAgent() {
    const subject = `agent-${agents.length}`;
    agents.push(new McpAgent(subject, { command: process.execPath, ...serverFor(subject) }, tally, killed));
    return agents.at(-1);
  }
  return {
    killed,
    async start(operation) {
      const agent = idle.pop() ?? newAgent();
      await agent.session.connect();
      const since = new Date().toISOString();
      const words = agent.perform(operation).finally(() => idle.push(agent));
      // `answer` reports a failure.
      words.catch(() => {});
      runs.set(operation.id, { subject: agent.subject, since, words });
    },
    runOf: ({ id }) => runs.get(id),
    answer: ({ id }) => runs.get(id).words,
    stop: () => Promise.all(agents.map(({ session }) => session.close())),
  };
}

export function writMcp({ stack, ledger, tally }) {
  const pool = agentPool(tally, (subject) => ({
    args: [join(ROOT, 'dist/cli/main.js'), 'mcp', '--only-capabilities', '--subject', subject],
    env: stack.env,
  }));
  return {
    ...pool,
    name: 'Writ, MCP client',
    async lastWords(operation) {
      const settle = (word) =>
        isOpen(word) && word.operationId ? lastObservation(stack, word.operationId, operation.kind) : word;
      return Promise.all((await pool.answer(operation)).map(settle));
    },
    workflowOf(operation) {
      const { subject, since } = pool.runOf(operation);
      return firstWorkflowOf({ stack, ledger }, subject, since);
    },
  };
}

export function plainMcp({ world, tally }) {
  const server = fileURLToPath(new URL('plain-mcp-server.js', import.meta.url));
  const args = [
    server,
    `http://${world.shop.address}`,
    String(TIMEOUT_MS),
    JSON.stringify(kindsByCaller.mcp),
  ];
  const pool = agentPool(tally, () => ({ args }));
  return { ...pool, name: 'A plain MCP server', lastWords: pool.answer };
}
