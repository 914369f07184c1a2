import { z } from 'zod';
import { fileContent, identifier, uriOf } from '../../shared/fields.js';
import { limits } from '../../shared/limits.js';
import { terminalSize } from '../command-fields.js';
import { defineAction, resultType } from '../define-action.js';
import type { Streams } from '../result-fields.js';

const signals = ['HUP', 'INT', 'QUIT', 'KILL', 'USR1', 'USR2', 'TERM', 'CONT', 'STOP', 'WINCH'] as const;
export type SignalName = `SIG${(typeof signals)[number]}`;

const signal = z
  .string()
  .toUpperCase()
  .transform((name) => name.replace(/^SIG/, ''))
  .pipe(z.enum(signals, `must be one of ${signals.map((name) => `SIG${name}`).join(', ')}`))
  .transform((name): SignalName => `SIG${name}`);

const common = { operationId: identifier, waitMs: z.int().min(0).max(limits.timeoutMs).optional() };

const payload = z.discriminatedUnion(
  'op',
  [
    z.strictObject({ ...common, op: z.enum(['read', 'attach']) }),
    z
      .strictObject({
        ...common,
        op: z.literal('write'),
        input: fileContent.optional(),
        eof: z.boolean().default(false),
      })
      .refine(({ input, eof }) => input !== undefined || eof, 'needs input, or eof: true'),
    z.strictObject({ ...common, op: z.literal('signal'), signal: signal.prefault('SIGTERM') }),
    z.strictObject({ ...common, op: z.literal('resize'), ...terminalSize.shape }),
  ],
  'must be one of read, write, signal, resize, attach',
);

export type ProcessPayload = z.output<typeof payload>;

/** Reads from, writes to or signals the background process that the operation `operationId` started. */
export const processAction = defineAction({
  payload,
  result: resultType<Streams & { running: boolean; exitCode: number | null }>(),
  role: 'request-only',
  needs: (given) => ({
    sandbox: given.op === 'read' ? 'read' : 'write',
    usesNetwork: false,
    scopes: [given.op === 'read' ? 'sandbox:read' : 'sandbox:exec'],
    inputs: given.op === 'write' ? uriOf(given.input) : [],
  }),
  destination: () => undefined,
  policyFacts: (given) =>
    'input' in given && typeof given.input === 'string' ? { command: given.input } : {},
  routeKind: null,
  fill: () => ({}),
});
