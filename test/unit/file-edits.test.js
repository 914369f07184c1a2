import { createPatch } from 'diff';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { applyEdit } from '../../dist/channels/files/edit.js';
import { applyDiff } from '../../dist/channels/files/patch.js';

fc.configureGlobal({ seed: 16, numRuns: 300 });

describe('a patch', () => {
  const FILE = 'def a():\n    return 1\n\ndef b():\n    return 1\n';
  const B_IS_2 = 'def a():\n    return 1\n\ndef b():\n    return 2\n';
  const CHANGE = '-    return 1\n+    return 2\n';

  test.each([
    ['wrong line numbers', `@@ -40,2 +40,2 @@\n def b():\n${CHANGE}`],
    ['counts that are too large', `@@ -4,7 +4,9 @@\n def b():\n${CHANGE}`],
    ['counts that are too small', `@@ -3 +3 @@\n\n def b():\n${CHANGE}`],
    ['no numbers', `--- a/f\n+++ b/f\n@@ ... @@\n def b():\n${CHANGE}`],
    ['context with no leading space', `@@\n\ndef b():\n${CHANGE}`],
    ['a code fence and prose', `Here:\n\`\`\`diff\n@@\n def b():\n${CHANGE}\`\`\`\n- done\n`],
    ['spaces at line ends', `@@\n def b():  \n${CHANGE}`],
    ['CRLF', `@@\n def b():\n${CHANGE}`.replaceAll('\n', '\r\n')],
    ['no last newline', `@@\n def b():\n${CHANGE.trimEnd()}`],
    ['tabs for spaces', '@@\n def b():\n-\treturn 1\n+\treturn 2\n'],
    ['its indentation left out', '@@ -5 +5 @@\n-return 1\n+return 2\n'],
    ['an anchor', `*** Begin Patch\n*** Update File: f\n@@ def b():\n${CHANGE}*** End Patch\n`],
    ['no header', `*** Begin Patch\n*** Update File: f\n def b():\n${CHANGE}*** End Patch\n`],
    [
      "git's signature",
      `Subject: x\n---\n--- a/f\n+++ b/f\n@@ -4,2 +4,2 @@\n def b():\n${CHANGE}-- \n2.39.5\n`,
    ],
  ])('with %s is applied', (_, diff) => {
    expect(applyDiff('f', FILE, diff)).toBe(B_IS_2);
  });

  test.each([
    ['fits in two places', `@@\n${CHANGE}`, /hunk 1 fits at lines 2, 5/],
    ['removes a line that is not there', '@@\n def b():\n-    return 3\n', /its line 2 is nowhere/],
    ['has no context and no line number', '@@\n+x\n', /no context/],
    ['has overlapping hunks', `@@\n def b():\n${CHANGE}@@\n def b():\n${CHANGE}`, /overlap/],
    ['has unclear indentation', '@@\n def b():\n-\treturn 1\n+\tif x:\n+\t\treturn 2\n', /indented/],
    ['is of two files', '--- a\n+++ a\n@@\n-def a():\n--- b\n+++ b\n@@\n-def b():\n', /one file/],
  ])('that %s is refused', (_, diff, message) => {
    expect(() => applyDiff('f', FILE, diff)).toThrow(message);
  });

  test('loses no change that its counts leave out', () => {
    expect(applyDiff('f', 'a\nb\nc\n', '@@ -1 +1 @@\n-a\n+A\nb\n+B\n')).toBe('A\nb\nB\nc\n');
  });

  test("keeps the file's line ends, byte order mark and lack of a last newline", () => {
    expect(applyDiff('f', '\ufeffa\r\nb', '@@\n-a\n+A\n b\n+c\n')).toBe('\ufeffA\r\nb\r\nc');
  });

  const line = fc.constantFrom('a', 'b', '', '  a', '-- c', '++ d', '@@ e', '```', '\\ f', 'g\r');
  const text = fc
    .tuple(fc.array(line), fc.constantFrom('', '\n'))
    .map(([lines, end]) => lines.join('\n') + end);

  test('that diff printed gives exactly the new text', () => {
    fc.assert(
      fc.property(text, text, fc.nat(3), (before, after, context) => {
        fc.pre(before !== after);
        expect(applyDiff('f', before, createPatch('f', before, after, '', '', { context }))).toBe(after);
      }),
    );
  });

  test('with its numbers removed gives the same text, if no two lines are alike', () => {
    const changes = fc.array(fc.constantFrom('keep', 'keep', 'keep', 'drop', 'add'), {
      minLength: 1,
      size: 'medium',
    });
    fc.assert(
      fc.property(changes, fc.constantFrom('', '\n'), (kinds, end) => {
        const without = (left) =>
          ['top', ...kinds.flatMap((kind, at) => (kind === left ? [] : `line ${at}`))].join('\n');
        const [before, after] = [`${without('add')}\n`, without('drop') + end];
        fc.pre(before !== after);
        const diff = createPatch('f', before, after, '', '', { context: 1 }).replace(/^@@.*/gm, '@@');
        expect(applyDiff('f', before, diff)).toBe(after);
      }),
    );
  });
});

describe('an edit', () => {
  const edit = (current, oldText, newText, replaceAll) =>
    applyEdit('f', current, { oldText, newText, replaceAll });

  test('inserts its text as it is', () => {
    expect(edit('a.b a+b', 'a+b', "$& $1 $' \\n")).toEqual({ text: "a.b $& $1 $' \\n", replacements: 1 });
    expect(edit('x x x', 'x', '', true)).toEqual({ text: '  ', replacements: 3 });
  });

  test('written with LF keeps the CRLF of a file', () => {
    expect(edit('a\r\nb\r\n', 'a\nb', 'a\nx\nb').text).toBe('a\r\nx\r\nb\r\n');
  });

  test.each([
    ['x\ny\nx\n', 'x', /more than once, at lines 1, 3/],
    ['aaa', 'aa', /more than once/],
    ['a\n\tif  (b)\n', '  if (b)', /differs in whitespace from the text at line 2/],
    ['a', 'b', /not in it/],
  ])('of %j is refused for %j', (current, oldText, message) => {
    expect(() => edit(current, oldText, 'new')).toThrow(message);
  });

  test('is refused before it builds a huge text', () => {
    expect(() => edit('x'.repeat(100_000), 'x', 'y'.repeat(100_000), true)).toThrow(/grow past 16 MiB/);
  });
});
