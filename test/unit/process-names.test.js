import { expect, test } from 'vitest';
import { asTyped } from '../../dist/sandboxes/launcher.js';

test.each([
  ['a shell that has not become its program yet', ['/usr/bin/bash -c sleep 9']],
  ['a shell that reads the command from its file', ['/bin/sh /.writ/command']],
  ['a shell that waits for its one program', ['/bin/sh -c sleep 9', 'sleep 9']],
  ['the program alone', ['sleep 9']],
])('%s is named once, as it was typed', (_, commands) => {
  expect(asTyped(commands, 'sleep 9')).toEqual(['sleep 9']);
});

test('the programs of a pipeline are named beside it', () => {
  expect(asTyped(['/bin/sh -c yes | wc', 'yes', 'wc'], 'yes | wc')).toEqual(['yes | wc', 'yes', 'wc']);
});
