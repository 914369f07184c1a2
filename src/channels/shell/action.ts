import { z } from 'zod';
import { fileContent, sandboxPath, uriOf } from '../../shared/fields.js';
import {
  commandFields,
  commandLineOf,
  fillArguments,
  oneCommand,
  terminalSize,
  variables,
} from '../command-fields.js';
import { defineAction, resultType } from '../define-action.js';
import type { CommandResult } from '../result-fields.js';

const payload = z
  .strictObject({
    ...commandFields,
    cwd: sandboxPath.optional(),
    env: variables,
    stdin: fileContent.optional(),
    tty: z.union([z.boolean(), terminalSize], 'must be true, false or { rows, columns }').default(false),
    background: z.boolean().default(false),
    interactive: z.boolean().optional(),
  })
  .refine(({ interactive, background }) => !(interactive && background), {
    path: ['interactive'],
    message: 'cannot go with `background`; send input to a background command with a `process` action',
  })
  .check(oneCommand);

export type ShellPayload = z.output<typeof payload>;

export const shell = defineAction({
  payload,
  result: resultType<CommandResult>(),
  role: 'any',
  needs: (given) => ({
    sandbox: 'write',
    usesNetwork: true,
    scopes: ['sandbox:exec'],
    inputs: uriOf(given.stdin),
  }),
  destination: () => undefined,
  policyFacts: (given) => ({ command: commandLineOf(given) }),
  routeKind: () => 'shell',
  fill: ({ command, ...given }, insert) => ({ ...insert.text(given), argv: fillArguments(given, insert) }),
});
