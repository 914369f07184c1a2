import { z } from 'zod';
import { fileContent, sandboxPath, uriOf, variableName } from '../fields.js';
import { defineAction } from './action.js';
import { argument, commandFields, fillArguments, oneCommand } from './command.js';

const payload = z
  .strictObject({
    ...commandFields,
    cwd: sandboxPath.optional(),
    env: z.record(variableName, argument).default({}),
    stdin: fileContent.optional(),
    tty: z.boolean().default(false),
    background: z.boolean().default(false),
  })
  .check(oneCommand);

export type ShellPayload = z.output<typeof payload>;

export const shell = defineAction({
  payload,
  needs: (given) => ({
    sandbox: 'write',
    usesNetwork: true,
    scopes: ['sandbox:exec'],
    inputs: uriOf(given.stdin),
    unsupported: (['tty', 'background'] as const).filter((field) => given[field]),
  }),
  fill: ({ command, ...given }, insert) => ({ ...insert.text(given), argv: fillArguments(given, insert) }),
});
