import { z } from 'zod';
import { duration, parsedBy, sandboxPath, textWithoutNul, variableName, withHome } from '../fields.js';
import { isolations } from '../isolation.js';
import { limits } from '../limits.js';
import { budgetSchema, imageReference } from '../sandbox-settings.js';
import { parseRule } from './rule.js';

/** Text that the server can read. YAML gives a number or a boolean for an unquoted `8080` or `true`. */
const visibleText = z.preprocess(
  (given) => (typeof given === 'number' || typeof given === 'boolean' ? String(given) : given),
  textWithoutNul.refine(
    (text) => !text.includes('${secret:'),
    "would show a secret to the server. Put it in the `headers` of a target under `allow`, and list the variable under that target's `placeholders`",
  ),
);

const path = sandboxPath.transform(withHome);

/** The `mcp` field of a target whose server Writ runs in a sandbox, and speaks to over stdio. */
export const stdioServer = z
  .strictObject({
    argv: z.array(visibleText, 'must be a list: the program, then its arguments').min(1).optional(),
    command: visibleText.refine((text) => text.trim() !== '', 'must not be empty').optional(),
    cwd: path.optional(),
    env: z.record(variableName, visibleText).default({}),
    roots: z.array(path).min(1).max(100).optional(),
    allow: z.array(parsedBy(parseRule)).max(limits.networkRules).default([]),
    /** A folder on the host, which is copied into the server's first workspace. */
    from: textWithoutNul.min(1).optional(),
    image: imageReference.optional(),
    isolation: z.enum(isolations).default('namespaces'),
    // The traffic of a call is limited by that call's own budget.
    budget: budgetSchema.omit({ egressMb: true, egressMbPerSecond: true }).prefault({}),
    idle: duration
      .refine(
        (idleMs) => idleMs >= 1000 && idleMs <= 1000 * limits.lifetimeSeconds,
        'must be from 1s to 366d',
      )
      .default(3_600_000),
  })
  .refine(({ argv, command }) => !argv !== !command, 'needs exactly one of command and argv');

export type StdioServer = z.output<typeof stdioServer>;
