import { run } from '@openai/agents';
import { file, SandboxAgent } from '@openai/agents/sandbox';
import { connect } from 'writ/local';
import { WritSandboxClient } from 'writ/openai-agents';

/** `model` is a model name, or any model object of the OpenAI Agents SDK. */
export async function fixAnswer(model) {
  const agent = new SandboxAgent({
    name: 'Fixer',
    model,
    defaultManifest: { entries: { 'answer.txt': file({ content: '41\n' }) } },
  });
  const client = new WritSandboxClient(await connect());
  return run(agent, 'Make answer.txt say 42.', { sandbox: { client } });
}
