import { z } from 'zod';
import { sandboxPath } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { targetNamed } from '../../shared/network/targets.js';
import { commandFields, commandLineOf, variables } from '../command-fields.js';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';

const payload = z
  .strictObject({
    target: z.string().optional(),
    /** `command` or `argv` starts a stdio server in the sandbox. */
    ...commandFields,
    cwd: sandboxPath.optional(),
    env: variables,
    /** The folders that a stdio server is given when it asks for the client's roots. */
    roots: z.array(sandboxPath).min(1).max(100).optional(),
    /** Lists the target's tools, instead of calling one. */
    list: z.literal(true).optional(),
    tool: z.string().min(1).max(limits.toolNameLength).optional(),
    arguments: z.record(z.string(), z.json()).default({}),
    /** The hash of the tool's pinned definition. The call is sent only if the server still has that definition. */
    pin: z.string().optional(),
    /** Whether that definition says that the tool only reads. An error from the tool then leaves no doubt. */
    readOnlyHint: z.boolean().optional(),
  })
  .refine(({ pin, readOnlyHint }) => pin !== undefined || !readOnlyHint, 'takes readOnlyHint only with pin')
  .refine(({ tool, list }) => !tool !== !list, {
    path: ['tool'],
    message: 'is required, unless there is `list`',
  })
  .refine(
    ({ target, list, pin }) => target !== undefined || !(list || pin),
    'takes list and pin only with target',
  )
  .refine(
    ({ target, command, argv }) =>
      [target, command, argv].filter((given) => given !== undefined).length === 1,
    'needs exactly one of target, command and argv',
  )
  .refine(
    ({ target, cwd, env, roots }) =>
      target === undefined || (!cwd && !roots && Object.keys(env).length === 0),
    'takes cwd, env and roots only with command or argv',
  );

export type McpPayload = z.output<typeof payload>;

export const mcp = defineAction({
  payload,
  result: resultType<JsonObject>(),
  role: 'any',
  needs: ({ target }) =>
    target === undefined
      ? { sandbox: 'write', usesNetwork: false, scopes: ['sandbox:exec'], inputs: [] }
      : NO_NEEDS,
  destination({ target: name, tool }, { targets }) {
    if (name === undefined) return undefined;
    const target = targetNamed(targets, name, 'mcp', 'stdio');
    return { name, target, writes: tool !== undefined && !target.reads.includes(tool) };
  },
  policyFacts: (given) => (given.target ? {} : { command: commandLineOf(given) }),
  routeKind: () => 'structured',
  fill: (given, insert) => ({ arguments: insert.values(given.arguments) }),
});
