import { changesOf, diffOf } from '../../client/changes.js';
import type { FileChange } from '../../shared/changes/change-set.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, write } from '../print.js';

const letterOf = ({ before, after }: FileChange): string => (before ? (after ? 'M' : 'D') : 'A');

export async function diff(id: string, options: CommonOptions & { nameStatus?: boolean }): Promise<number> {
  const client = await connect(options, { startIfDown: true });
  if (options.json || options.nameStatus) {
    const changes = await changesOf(client, id);
    const lines = [
      ...changes.files.map((file) => `${letterOf(file)}\t${file.path}`),
      ...changes.skipped.map(({ path }) => `X\t${path}`),
    ];
    await (options.json ? printJson(changes) : printLines(lines));
    return 0;
  }
  const isTerminal = process.stdout.isTTY;
  const { patch, omitted } = await diffOf(client, id, { binary: !isTerminal, suspected: true });
  // A terminal gets no control characters, with which a file could hide some of its lines from the reader.
  if (isTerminal) await printLines(new TextDecoder().decode(patch).split('\n').slice(0, -1));
  else await write('stdout', patch);
  await printLines(
    omitted.map((sentence) => `writ: ${sentence}`),
    'stderr',
  );
  return omitted.length > 0 ? 1 : 0;
}
