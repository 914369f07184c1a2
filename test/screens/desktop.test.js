import { readFileSync } from 'node:fs';
import { PNG } from 'pngjs';
import { expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { eventually, processesWith } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files } from '../support/stack.js';

const stack = useStack();
const create = useEnvironments(stack);

const NOTEPAD = '/usr/bin/python3 notepad.py';
const workspace = {
  files: { 'notepad.py': readFileSync(new URL('../support/targets/notepad.py', import.meta.url), 'utf8') },
};
const desktop = (steps, more) => ({ actionType: 'desktop', actionPayload: { steps, ...more } });
const noteIs = (text) => ({ probe: files({ op: 'read', path: 'note.txt' }), expect: { '$.text': text } });
const save = { key: 'ctrl+s' };

async function withNotepad() {
  const env = await create({ kind: 'desktop', workspace, start: NOTEPAD });
  expect((await env.execute(desktop([{ focus: 'Notepad' }]))).result.window).toBe('Notepad');
  return env;
}

test('text that is typed is verified from the file that the program saves, with screenshots before and after', async () => {
  const text = `-Pears & "figs": $(touch x) it's 4 €`;
  const { status, result, artifacts } = await stack().execute({
    ...desktop([{ launch: NOTEPAD }, { type: text }, { screenshot: 'typed' }, save], { window: 'Notepad' }),
    environment: { workspace },
    expectedEvidence: [noteIs(text)],
  });
  expect([status, result.window, artifacts.map(({ path }) => path).sort()]).toEqual([
    'verified',
    'Notepad',
    ['after.png', 'before.png', 'typed.png'],
  ]);
  const colourOf = async (uri) =>
    PNG.sync
      .read(await stack().bytesOf(uri))
      .data.subarray(4 * (200 * 1280 + 200))
      .toString('hex', 0, 4);
  expect([await colourOf(result.before), await colourOf(result.screenshot)]).toEqual([
    '000000ff',
    '0000ffff',
  ]);
});

test('the pointer clicks, drags and scrolls, and a launched program stays for the next action', async () => {
  const env = await create({ kind: 'desktop', workspace });
  expect((await env.execute(desktop([{ launch: NOTEPAD }]))).background.running).toBe(true);
  await env.execute(
    desktop([
      { click: { x: 10, y: 20 } },
      { drag: { from: { x: 30, y: 40 }, to: { x: 50, y: 60 } } },
      { scroll: 1 },
    ]),
  );
  expect(await env.sh('cat pointer.txt')).toBe('down 10,20\nup 10,20\ndown 30,40\nup 50,60\nwheel 50,60\n');
});

test('nothing is typed once another window has taken the focus, and nothing is clicked in one', async () => {
  const env = await withNotepad();
  const refused = (effect) => ({ status: 'failed', effect, error: { code: 'guard_failed' } });
  const inNotepad = (steps) => env.execute(desktop(steps, { window: 'Notepad' }));
  expect(
    await inNotepad([{ type: 'safe' }, { key: 'ctrl+o' }, { wait: 1000 }, { type: 'private' }]),
  ).toMatchObject({
    ...refused('partial'),
    result: { stepsDone: 3, window: 'Enter the root password' },
  });
  expect(await inNotepad([{ focus: 'Notepad' }, { click: { x: 650, y: 50 } }])).toMatchObject(
    refused('none'),
  );
  expect(
    (await env.execute({ ...desktop([save], { window: 'Notepad' }), expectedEvidence: [noteIs('safe')] }))
      .status,
  ).toBe('verified');
  expect((await inNotepad([{ key: 'Entr' }])).error.message).toContain('there is no such key');
});

test('keys are typed once though the worker is killed, and a resume brings the screen back', async () => {
  const env = await withNotepad();
  const { operationId } = await stack().client.submit(
    env.within(desktop([{ type: 'once' }, { wait: 2345 }, save])),
  );
  await eventually('the pause', () => processesWith('2.345').length);
  await stack().crash('worker');
  expect([(await stack().final(operationId)).status, await env.sh('cat note.txt')]).toEqual([
    'completed',
    'once',
  ]);
  await env.change('pause');
  await env.change('resume');
  expect((await env.execute(desktop([{ focus: 'Notepad' }]))).status).toBe('completed');
});

test('an environment with no screen, and a narrowed network, are refused', async () => {
  await expect((await create()).execute(desktop([]))).rejects.toThrow(/has no screen/);
  const env = await create({ kind: 'desktop' });
  await expect(env.execute({ ...desktop([]), environment: { network: { mode: 'none' } } })).rejects.toThrow(
    /cannot be narrowed/,
  );
});
