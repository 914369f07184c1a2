import { z } from 'zod';
import { targetNamed } from '../../shared/network/targets.js';
import { commandFields, fillArguments, oneCommand, quote } from '../command-fields.js';
import { defineAction } from '../define-action.js';

const payload = z.strictObject({ target: z.string(), ...commandFields }).check(oneCommand);

export type SshPayload = z.output<typeof payload>;

/** What the remote shell is given. A plain word is left plain, so that it can match `reads`. */
export function commandLineOf({ command, argv = [] }: Pick<SshPayload, 'command' | 'argv'>): string {
  return command ?? argv.map((word) => (/^[\w@%+:,./-]+$/.test(word) ? word : quote(word))).join(' ');
}

export const ssh = defineAction({
  payload,
  destination(given, { targets }) {
    const target = targetNamed(targets, given.target, 'ssh');
    return { name: given.target, target, writes: !target.reads.includes(commandLineOf(given).trim()) };
  },
  fill: (given, insert) => ({ argv: fillArguments(given, insert) }),
});
