import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { program } from '../../dist/cli/program.js';
import { ROOT } from '../support/processes.js';

const pages = ['README.md', ...readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)].filter((path) =>
  path.endsWith('.md'),
);

/** The words of each `writ` command in a page's code, up to the end of Writ's own arguments. */
const commandsIn = (page) =>
  [...readFileSync(join(ROOT, page), 'utf8').matchAll(/(?:^|`|\$\()writ ([a-z][^`\n]*)/gm)].map(([, line]) =>
    line
      .replace(/'[^']*'?|"[^"]*"?/g, 'TEXT')
      .split(/ (?:--|#|\||&&|\|\|) |[;)]/)[0]
      .split(/\s+/),
  );

function unknownFlagsIn(words) {
  let command = program;
  for (const word of words) {
    const below = command.commands.find((one) => [one.name(), ...one.aliases()].includes(word));
    if (!below) break;
    command = below;
  }
  if (command === program) return [];
  const known = ['--help', ...command.options.map(({ long }) => long)];
  return words.flatMap((word) => word.match(/^--[a-z-]+/) ?? []).filter((flag) => !known.includes(flag));
}

test('every flag that the docs give to a command exists', () => {
  const commands = pages.flatMap((page) => commandsIn(page).map((words) => ({ page, words })));
  expect(commands.length).toBeGreaterThan(100);
  const wrong = commands.filter(({ words }) => unknownFlagsIn(words).length > 0);
  expect(wrong.map(({ page, words }) => `${page}: writ ${words.join(' ')}`)).toEqual([]);
  expect(unknownFlagsIn(['env', 'create', '--name', 'a', '--colour'])).toEqual(['--colour']);
});
