import { expect, test } from 'vitest';
import {
  background,
  change,
  code,
  handleOn,
  newName,
  toProcess,
  useEnvironments,
} from '../support/environments.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { startHolds } from './support/holds.js';

const holds = useServer(startHolds);
const stack = useStack(() => ({ env: holds.env }));
const create = useEnvironments(stack);

const ALWAYS = [
  'execute.after-claim',
  'execute.after-arm',
  'execute.after-answer',
  'execute.after-record',
  'release.before-destroy',
];
const OPENING = [...ALWAYS, 'prepare.after-create'];
const SENDING = [...ALWAYS, 'execute.after-send'];
const MARK = 'echo x >> marks';

/** Each gives a request that must leave one mark, and what makes its environment readable afterwards. */
const kinds = {
  create: [
    OPENING,
    async () => {
      const env = handleOn(stack(), newName());
      return {
        env,
        request: change(env.id, 'create', { start: `${MARK}; sleep 100`, volumes: { [env.id]: 'v' } }),
      };
    },
  ],
  resume: [
    OPENING,
    async () => {
      const env = await create({ start: `[ ! -e paused ] || ${MARK}` });
      await env.sh('touch paused');
      await env.change('pause');
      return { env, request: change(env.id, 'resume') };
    },
  ],
  pause: [
    ALWAYS,
    async () => {
      const env = await create();
      await env.sh(`${MARK}; sleep 100 &`);
      return { env, request: change(env.id, 'pause'), after: () => env.change('resume') };
    },
  ],
  'a command that leaves a process': [
    SENDING,
    async () => {
      const env = await create();
      return { env, request: env.within(shell(`${MARK}; sleep 100 &`)) };
    },
  ],
  'a background action': [
    SENDING,
    async () => {
      const env = await create();
      return { env, request: env.within(background(`${MARK}; sleep 100`)) };
    },
  ],
  'a cell': [
    SENDING,
    async () => {
      const env = await create();
      return { env, request: env.within(code('python', `import os; os.system("${MARK}")`)) };
    },
  ],
  'a write to a process': [
    SENDING,
    async () => {
      const env = await create();
      const { operationId } = await env.execute(background('sh'));
      return { env, request: toProcess(operationId, 'write', { input: `${MARK}\n` }) };
    },
  ],
};

test.each(Object.entries(kinds))(
  '%s happens once, at whichever gap the worker is killed',
  async (_, [points, arrange]) => {
    const cases = [];
    for (const point of points) {
      const one = { point, id: newId(), ...(await arrange()) };
      holds.holdAt(point, one.id);
      await stack().client.submit({ ...one.request, operationId: one.id });
      await eventually(`the gap ${point}`, () => holds.isHeld(point, one.id));
      cases.push(one);
    }
    await stack().crash('worker');
    holds.letGo();
    for (const { point, id, env, after } of cases) {
      const { status } = await stack().released(id);
      await after?.();
      const marks = await env.sh('until [ -s marks ]; do sleep 0.05; done; sleep 0.2; cat marks', {
        timeoutMs: 20_000,
      });
      expect({ point, status, marks }).toEqual({ point, status: 'completed', marks: 'x\n' });
    }
  },
);
