import { RunState, run, setTracingDisabled, tool } from '@openai/agents';
import { dir, file, localDir, SandboxAgent, s3Mount } from '@openai/agents/sandbox';
import { assistantMessage, functionCall, ScriptedModel } from '@openai/agents/testing';
import { beforeAll, expect, test, vi } from 'vitest';
import { WritSandboxClient } from '../../dist/client/adapters/openai-agents/index.js';
import { Writ } from '../../dist/client/index.js';
import { fixAnswer } from '../../examples/openai-agents/agent.js';
import { useEnvironments } from '../support/environments.js';
import { processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, startShop } from '../support/targets/shop.js';

// The SDK would send its traces to OpenAI.
setTracingDisabled(true);
const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: shop.targets } }));
useEnvironments(stack);
beforeAll(() => {
  vi.stubEnv('WRIT_URL', stack().status.url);
  vi.stubEnv('WRIT_TOKEN', stack().status.token);
});

const callOf = ([name, given]) =>
  name === 'apply_patch'
    ? { type: 'apply_patch_call', callId: newId(), status: 'completed', operation: given }
    : functionCall(name, given, { callId: newId() });
const scripted = (...calls) =>
  new ScriptedModel([...calls.map((call) => [callOf(call)]), [assistantMessage('Done')]]);
const exec = (cmd, more) => ['exec_command', { cmd, ...more }];
const outputsOf = ({ newItems }) =>
  newItems.filter(({ type }) => type === 'tool_call_output_item').map(({ output }) => output);
const runWith = (model, agent, options) =>
  run(new SandboxAgent({ name: 'Coder', model, ...agent }), 'Go', {
    maxTurns: 20,
    sandbox: { client: new WritSandboxClient(new Writ(), options) },
  });

test('the example agent patches a file and reads it back, and its environment is gone afterwards', async () => {
  const model = scripted(
    ['apply_patch', { type: 'update_file', path: 'answer.txt', diff: '@@\n-41\n+42\n' }],
    ['apply_patch', { type: 'create_file', path: 'why.md', diff: '+Because\n' }],
    [
      'apply_patch',
      { type: 'update_file', path: 'why.md', moveTo: 'notes/why.md', diff: '@@\n-Because\n+Because.\n' },
    ],
    exec('cat answer.txt notes/why.md; exit 3'),
  );
  const result = await fixAnswer(model);
  expect([result.finalOutput, outputsOf(result).at(-1)]).toEqual([
    'Done',
    expect.stringMatching(/exited with code 3\nOutput:\n42\nBecause\./),
  ]);
  expect(await stack().client.listEnvironments()).toEqual([]);
});

test("a manifest is laid out, and the model is told what Writ's network has blocked", async () => {
  const ref = newId();
  const defaultManifest = {
    environment: { FRUIT: 'pears' },
    entries: {
      shop: localDir({ src: 'examples/shop' }),
      bin: dir({ children: { hello: file({ content: 'echo $FRUIT', permissions: 0o755 }) } }),
    },
  };
  const model = scripted(
    exec('../bin/hello; ls', { workdir: 'shop' }),
    exec(`curl -s -d '{"ref":"${ref}"}' http://bare.test/orders`),
  );
  const outputs = outputsOf(
    await runWith(
      model,
      { defaultManifest },
      { environment: { network: { mode: 'allowlist', allow: ['bare:read'] } } },
    ),
  );
  expect(outputs).toEqual([
    expect.stringContaining('pears\npackage.json\ntotal.js'),
    expect.stringContaining('blocked a request to bare.test (read_only)'),
  ]);
  expect(shop.of(ref).sends).toEqual([]);
});

test('a write whose answer is lost is not sent again, and the model is told why', async () => {
  const ref = newId();
  shop.of(ref).plan.push(mishaps.dropAnswer);
  const post = exec(`curl -sf -d '{"ref":"${ref}"}' http://bare.test/orders`);
  const environment = { network: { mode: 'allowlist', allow: ['bare'] } };
  const outputs = outputsOf(await runWith(scripted(post, post), {}, { environment }));
  const [{ operationId }] = await stack().client.list({ status: 'unknown' });
  expect([outputs, shop.of(ref).sends.length]).toEqual([
    [
      expect.stringContaining('Writ: unknown, answer_lost'),
      expect.stringMatching(`write_in_doubt.*${operationId}`),
    ],
    1,
  ]);
  await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' });
});

test('a command that outlasts its wait is typed to on a terminal, or interrupted', async () => {
  const seconds = uniqueSeconds();
  const model = scripted(
    exec('read name; echo "hello $name"', { tty: true, yield_time_ms: 0 }),
    ['write_stdin', { session_id: 1, chars: 'pears\n', yield_time_ms: 60_000 }],
    exec(`sleep ${seconds}`, { yield_time_ms: 1000 }),
    ['write_stdin', { session_id: 2, chars: '\u0003', yield_time_ms: 60_000 }],
  );
  expect(outputsOf(await runWith(model))).toEqual(
    [/running with session ID 1/, /code 0.*hello pears/s, /running with session ID 2/, /Writ: cancelled/].map(
      (text) => expect.stringMatching(text),
    ),
  );
  expect(processesWith(seconds)).toEqual([]);
});

test('a run that is interrupted goes on from its stored state, with its files, even once the environment is gone', async () => {
  const ask = tool({
    name: 'ask',
    description: 'Asks.',
    parameters: { type: 'object', properties: {}, required: [], additionalProperties: false },
    needsApproval: true,
    execute: () => 'yes',
  });
  const agent = new SandboxAgent({
    name: 'Coder',
    tools: [ask],
    model: scripted(exec('echo kept > f'), ['ask', {}], exec('cat f')),
  });
  const sandbox = () => ({ sandbox: { client: new WritSandboxClient(new Writ()) } });
  const stored = (await run(agent, 'Go', sandbox())).state.toString();
  await stack().cli(['env', 'destroy', (await stack().client.listEnvironments())[0].environmentId]);
  const state = await RunState.fromString(agent, stored);
  state.approve(state.getInterruptions()[0]);
  expect(outputsOf(await run(agent, state, sandbox())).at(-1)).toContain('kept');
});

test.each([
  [{ entries: { data: s3Mount({ bucket: 'b' }) } }, /mounts/],
  [{ root: '/srv' }, /a root other than/],
  [{ entries: { etc: localDir({ src: '/usr/share' }) } }, /outside the working directory/],
])('the manifest %j is refused, and leaves nothing', async (defaultManifest, message) => {
  await expect(runWith(scripted(), { defaultManifest })).rejects.toThrow(message);
  expect(await stack().client.listEnvironments()).toEqual([]);
});
