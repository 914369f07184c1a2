import { createInterface } from 'node:readline/promises';
import { createTwoFilesPatch } from 'diff';
import { resultOf } from '../../client/execute.js';
import { WritError } from '../../shared/errors.js';
import { countOf } from '../../shared/text.js';
import type { HeldTool } from '../../shared/tools.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList } from '../print.js';

export interface TargetOptions extends CommonOptions {
  user?: string;
}

export async function ls(options: CommonOptions): Promise<void> {
  const client = await connect(options, { startIfDown: true });
  await printList(await client.targets.list(), options, {
    TARGET: (one) => one.name,
    KIND: (one) => one.kind,
    ADDRESS: (one) => one.address,
    'WRITE RISK': (one) => one.risk.write,
    TOOLS: (one) => one.toolsFrom,
  });
}

/** A definition as text for review. Invisible characters are escaped, since they can hide text from a reviewer. */
const shownDefinition = (definition: object | undefined): string =>
  definition
    ? `${JSON.stringify(definition, undefined, 2)}\n`.replace(
        /[\p{Cf}\p{Default_Ignorable_Code_Point}\x7f-\x9f]/gu,
        (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
      )
    : '';

/** How a held tool differs from its pin, as a unified diff. */
export function changeOf({ name, pinned, offered }: HeldTool): string {
  const [before, after] = [shownDefinition(pinned), shownDefinition(offered)];
  const patch = createTwoFilesPatch(`${name} (pinned)`, `${name} (offered)`, before, after, '', '', {
    timeout: 2000,
  });
  return (patch?.replace(/^=+\n/, '') ?? `${name} is now:\n${after}`).trimEnd();
}

async function confirm(question: string): Promise<boolean> {
  const lines = createInterface({ input: process.stdin, output: process.stderr });
  return /^y(es)?$/i.test((await lines.question(question).finally(() => lines.close())).trim());
}

export async function accept(name: string, wanted: string[], options: TargetOptions): Promise<number> {
  const { targets } = await connect(options, { startIfDown: true });
  const stored = await targets.get(name);
  const listed = stored.toolsFrom === 'mcp' && (await targets.refresh(name, { onBehalfOf: options.user }));
  if (listed) resultOf(listed.listing);
  const { held, tools } = listed || stored;
  const unknown = wanted.find((tool) => ![...held, ...tools].some((one) => one.name === tool));
  if (unknown)
    throw new WritError(
      'not_found',
      `${name} offers no tool "${unknown}". \`writ target test ${name}\` lists them.`,
    );
  const chosen = held.filter((tool) => wanted.length === 0 || wanted.includes(tool.name));
  if (chosen.length === 0) {
    await printLines([`Nothing to accept: no such tool of ${name} is held back.`], 'stderr');
    return 0;
  }
  await printLines(chosen.map(changeOf));
  const count = countOf(chosen.length, 'tool');
  if (process.stdin.isTTY && !(await confirm(`Accept ${count}? [y/N] `))) return 1;
  await targets.accept(name, Object.fromEntries(chosen.map((tool) => [tool.name, tool.pin])));
  await printLines(
    [`Accepted ${count} of ${name}. A client gets them when it next lists its tools.`],
    'stderr',
  );
  return 0;
}
