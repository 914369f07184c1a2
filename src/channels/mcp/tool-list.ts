import { z } from 'zod';
import { WritError } from '../../shared/errors.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { Outcome } from '../../shared/outcome.js';
import { countOf, formatBytes, oneLine } from '../../shared/text.js';
import { type OfferedTools, pinOf, type ToolDefinition, toolChangedMessage } from '../../shared/tools.js';
import type { ChannelContext } from '../channel.js';
import { nestsTooDeep } from './result.js';

const object = z.record(z.string(), z.unknown());
const objectSchema = z.looseObject({
  type: z.literal('object').default('object'),
  properties: z.record(z.string(), object).optional(),
  required: z.array(z.string()).optional(),
});
const hint = z.boolean().optional();

/** As strict as MCP clients are, since one malformed tool would make them refuse the whole list. */
const definition = z.object({
  name: z.string().min(1).max(limits.toolNameLength),
  title: z.string().optional(),
  description: z.string().optional(),
  inputSchema: objectSchema,
  outputSchema: objectSchema.optional(),
  annotations: z
    .object({
      title: z.string().optional(),
      readOnlyHint: hint,
      destructiveHint: hint,
      idempotentHint: hint,
      openWorldHint: hint,
    })
    .optional(),
  execution: object.optional(),
});

/** The fields of a definition that some servers send as null when they have no value. */
const withoutNulls = (tool: Record<string, unknown>): object =>
  Object.fromEntries(Object.entries(tool).filter(([, value]) => value !== null));

/** The transports quote integers above 2^53, but the bound of a schema has to stay a number. */
const withNumericBounds = (key: string, value: unknown): unknown =>
  /^(exclusiveM|m)(in|ax)imum$/.test(key) && typeof value === 'string' && /^-?\d+$/.test(value)
    ? Number(value)
    : value;

const tooMany = (what: string): WritError =>
  new WritError('output_limit', `The server's list of tools has more than ${what}. Have it offer fewer.`);

/**
 * Lists a server's tools, with secrets masked. `requestPage` sends one `tools/list`, and returns its result
 * unvalidated, so that one malformed tool does not hide the others.
 */
export async function listTools(
  requestPage: (cursor: string | undefined) => Promise<unknown>,
  { known }: Pick<ChannelContext, 'known'>,
): Promise<OfferedTools> {
  const listed: unknown[] = [];
  let cursor: string | undefined;
  let bytes = 0;
  for (let pages = 0; pages === 0 || cursor; pages++) {
    if (pages === limits.toolPages) throw tooMany(`${limits.toolPages} pages`);
    const page = await requestPage(cursor);
    if (!isObject(page) || !Array.isArray(page.tools) || nestsTooDeep(page))
      throw new WritError('tool_error', "The server's list of tools is malformed. Check the server.");
    const text = JSON.stringify(page.tools);
    bytes += text.length;
    if (bytes > limits.toolListBytes) throw tooMany(formatBytes(limits.toolListBytes));
    if (listed.length + page.tools.length > limits.tools) throw tooMany(`${limits.tools} tools`);
    listed.push(...JSON.parse(known.maskText(text), withNumericBounds));
    cursor = typeof page.nextCursor === 'string' ? page.nextCursor : undefined;
  }
  return validateTools(listed);
}

function validateTools(listed: unknown[]): OfferedTools {
  const tools = new Map<string, ToolDefinition>();
  const skipped = new Map<string, string>();
  for (const given of listed) {
    const { data, error } = definition.safeParse(isObject(given) ? withoutNulls(given) : given);
    const name = String(isObject(given) && given.name);
    const [issue] = error?.issues ?? [];
    if (issue) skipped.set(name, `${z.core.toDotPath(issue.path)}: ${issue.message}`);
    else if (/\p{Cc}|\p{Cs}/u.test(name)) skipped.set(name, 'its name holds a control character');
    else if (tools.has(name)) skipped.set(name, 'the server lists it twice');
    else tools.set(name, data as ToolDefinition);
  }
  return {
    tools: [...tools.values()].filter(({ name }) => !skipped.has(name)),
    skipped: Array.from(skipped, ([name, why]) => ({ name: oneLine(name, 200), reason: oneLine(why, 200) })),
  };
}

/** Records what the target offers, and returns the outcome of an action with `list: true`. */
export async function concludeList(
  target: string,
  offered: OfferedTools,
  { recordTools }: Pick<ChannelContext, 'recordTools'>,
): Promise<Outcome> {
  await recordTools(target, offered);
  const result = { tools: offered.tools.map(({ name }) => name), skipped: offered.skipped };
  const summary = `${target} offers ${countOf(offered.tools.length, 'tool')}`;
  return { effect: 'none', summary, ranToEnd: true, result: result as unknown as JsonObject };
}

/**
 * Throws `tool_changed` unless the server still describes the tool as its pin does. The change is recorded, so
 * that the operator can review it. Call this before the call is armed.
 */
export async function assertPinned(
  { target, tool, pin, readOnlyHint }: { target: string; tool: string; pin: string; readOnlyHint?: boolean },
  offered: OfferedTools,
  { recordTools }: Pick<ChannelContext, 'recordTools'>,
): Promise<void> {
  const present = offered.tools.find(({ name }) => name === tool);
  const isHintConfirmed = !readOnlyHint || present?.annotations?.readOnlyHint === true;
  if (present && pinOf(present) === pin && isHintConfirmed) return;
  await recordTools(target, offered);
  const gone = `${target} no longer offers the tool ${tool}, and nothing was sent. List its tools again.`;
  throw new WritError('tool_changed', present ? toolChangedMessage(target, tool) : gone);
}
