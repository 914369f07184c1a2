import { expect, test } from 'vitest';
import { code } from '../../dist/shared/markdown.js';
import { summaryOf } from '../../dist/shared/workflow-summary.js';

test.each([
  ['[a](b)', '`[a](b)`'],
  ['`a``b', '``` `a``b ```'],
  ['a\n\n# b', '`a ↵ ↵ # b`'],
  ['a\u202eb\r', '`a[U+202E]b[U+000D]`'],
  [' ', '`(empty)`'],
])('%j is quoted as %j', (text, quoted) => expect(code(text)).toBe(quoted));

test.each([
  [
    'http',
    { method: 'POST', url: 'https://me:pw@shop.test/pay?card=1' },
    'Sends an HTTP POST to `shop.test`',
  ],
  ['shell', { command: 'npm test --token abc' }, 'Runs the program `npm` in a sandbox'],
  ['shell', { command: 'TOKEN=abc npm test' }, 'Runs a command in a sandbox'],
  ['sql', { target: 'orders', query: 'DELETE FROM t' }, 'Runs SQL on target `orders`'],
  ['mcp', { target: 'desk', tool: 'close', arguments: { a: 1 } }, 'Calls MCP tool `close` on target `desk`'],
  ['capability', { name: 'refund', input: { card: 1 } }, 'Calls capability `refund`'],
  ['files', { op: 'read', path: 'a' }, 'Runs the action `files read`'],
  [undefined, null, 'Runs an action'],
])('the summary of %s %j has names only', (actionType, actionPayload, expected) =>
  expect(summaryOf('id', { actionType, actionPayload })).toBe(`${expected} (operation \`id\`)`),
);

test.each(['a', '`', '😀', '\u202ea', '\n'])('a summary of long runs of %j fits in 400 bytes', (unit) => {
  const long = unit.repeat(300);
  const actionPayload = {
    target: long,
    tool: long,
    url: `http://${long}`,
    op: long,
    name: long,
    command: 'a'.repeat(40),
  };
  const capability = { name: long, step: { name: long, isUndo: true } };
  for (const actionType of ['mcp', 'http', 'ssh', 'files', 'capability'])
    expect(Buffer.byteLength(summaryOf(long, { actionType, actionPayload, capability }))).toBeLessThanOrEqual(
      400,
    );
});
