import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from '@temporalio/worker';
import { expect, test } from 'vitest';
import { ROOT } from '../support/processes.js';

const folder = join(ROOT, 'test/histories');
const names = readdirSync(folder).filter((name) => name.endsWith('.json'));
const textOf = (name) => readFileSync(join(folder, name), 'utf8');

function replay(text) {
  const { workflowId, events } = JSON.parse(text);
  return Worker.runReplayHistory(
    { workflowBundle: { codePath: join(ROOT, 'dist/workflow-bundle.js') } },
    { events },
    workflowId,
  );
}

test.each(names)('%s replays on the workflows as they are now', (name) =>
  expect(replay(textOf(name))).resolves.toBeUndefined(),
);

test('every workflow has a saved history', () => {
  const exported = readFileSync(join(ROOT, 'src/workflows/index.ts'), 'utf8').match(/(?<=export \{ )\w+/g);
  const saved = names.map(
    (name) => JSON.parse(textOf(name)).events[0].workflowExecutionStartedEventAttributes.workflowType.name,
  );
  expect(new Set(saved)).toEqual(new Set(exported));
});

test('a history that took another course does not replay', () =>
  expect(replay(textOf('execution-verified.json').replace('"persist"', '"verify"'))).rejects.toThrow(
    /nondeterminism/i,
  ));
