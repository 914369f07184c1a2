import { z } from 'zod';
import { targetNamed } from '../../shared/network/targets.js';
import { commandFields, commandLineOf, fillArguments, oneCommand } from '../command-fields.js';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';
import type { CommandResult } from '../result-fields.js';

const payload = z.strictObject({ target: z.string(), ...commandFields }).check(oneCommand);

export const ssh = defineAction({
  payload,
  result: resultType<CommandResult>(),
  role: 'any',
  needs: () => NO_NEEDS,
  destination(given, { targets }) {
    const target = targetNamed(targets, given.target, 'ssh');
    return { name: given.target, target, writes: !target.reads.includes(commandLineOf(given).trim()) };
  },
  policyFacts: (given) => ({ command: commandLineOf(given) }),
  routeKind: () => 'shell',
  fill: (given, insert) => ({ argv: fillArguments(given, insert) }),
});
