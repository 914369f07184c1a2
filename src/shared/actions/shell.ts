import { z } from 'zod';
import { fileContent, sandboxPath, textWithoutNul, uriOf, variableName } from '../fields.js';
import { limits } from '../limits.js';
import { defineAction } from './action.js';

const argument = textWithoutNul.refine(
  (text) => Buffer.byteLength(text) <= limits.argumentBytes,
  'is longer than the 128 KiB that Linux allows; pass it through stdin or a file',
);

const payload = z
  .strictObject({
    command: textWithoutNul.min(1).optional(),
    argv: z.array(argument).min(1).optional(),
    cwd: sandboxPath.optional(),
    env: z.record(variableName, argument).default({}),
    stdin: fileContent.optional(),
    tty: z.boolean().default(false),
    background: z.boolean().default(false),
  })
  .refine(
    ({ command, argv }) => (command === undefined) !== (argv === undefined),
    'needs exactly one of command and argv',
  );

export type ShellPayload = z.output<typeof payload>;

export const shell = defineAction({
  payload,
  needs: (given) => ({
    writes: true,
    usesNetwork: true,
    scopes: ['sandbox:exec'],
    inputs: uriOf(given.stdin),
    unsupported: (['tty', 'background'] as const).filter((field) => given[field]),
  }),
});
