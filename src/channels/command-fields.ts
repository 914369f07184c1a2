import { z } from 'zod';
import { textWithoutNul, variableName } from '../shared/fields.js';
import { limits } from '../shared/limits.js';
import type { Inserter } from './define-action.js';

/** Flags such as -c and -e, after which a shell or interpreter runs the next argument as code. */
const PROGRAM_FLAG = /^(-(?=[a-z]*[cep])[a-z]+|--(eval|print|command))$/i;

const argument = textWithoutNul.refine(
  (text) => Buffer.byteLength(text) <= limits.argumentBytes,
  'is longer than the 128 KiB that Linux allows; pass it through stdin or a file',
);

/** The schema of an `env` field. */
export const variables = z.record(variableName, argument).default({});

const terminalDimension = z.int().min(1).max(10_000);
export const terminalSize = z.strictObject({ rows: terminalDimension, columns: terminalDimension });
export type TerminalSize = z.output<typeof terminalSize>;

export const commandFields = {
  command: textWithoutNul.min(1).optional(),
  argv: z.array(argument).min(1).optional(),
};
type Command = z.output<z.ZodObject<typeof commandFields>>;

export const oneCommand = z.refine<Command>(
  ({ command, argv }) => (command === undefined) !== (argv === undefined),
  'needs exactly one of command and argv',
);

/** Fills placeholders in `argv`, except in the program's name and in arguments that are run as code. */
export function fillArguments({ argv }: Command, insert: Inserter): string[] | undefined {
  return argv?.map((word, at) => {
    const previous = argv[at - 1];
    return previous === undefined || PROGRAM_FLAG.test(previous) ? word : insert.text(word);
  });
}

/** Quotes any text as a single word for a POSIX shell. */
export function quote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

/**
 * The command as one shell line. Plain words stay unquoted, so that the line can match a target's `reads`.
 */
export function commandLineOf({ command, argv = [] }: Command): string {
  return command ?? argv.map((word) => (/^[\w@%+:,./-]+$/.test(word) ? word : quote(word))).join(' ');
}
