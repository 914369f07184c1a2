import { createRequire } from 'node:module';
import { Readable } from 'node:stream';
import { ProtocolErrorCode } from '@modelcontextprotocol/client';
import { previewOutput } from '../../sandboxes/output/output.js';
import { OutputFile } from '../../sandboxes/output/output-file.js';
import type { Failure } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { KiB, limits } from '../../shared/limits.js';
import { parseExactly } from '../../shared/network/parse-body.js';
import { answeredInDoubt, type Outcome } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import type { ChannelContext } from '../channel.js';
import { spoolMasked } from '../common/remote/answers.js';

export const CLIENT_INFO = {
  name: 'writ',
  version: createRequire(import.meta.url)('../../../package.json').version,
};

/** The JSON-RPC error codes which mean that the call was not understood, and so did not run. */
const REFUSALS = [
  ProtocolErrorCode.ParseError,
  ProtocolErrorCode.InvalidRequest,
  ProtocolErrorCode.MethodNotFound,
  ProtocolErrorCode.InvalidParams,
];

/**
 * Whether the error proves that the tool did not run. The official server also uses these codes for a
 * malformed result after the tool has run, and only its message shows the difference.
 */
export const isRefusal = ({ code, message }: { code: number; message: string }): boolean =>
  REFUSALS.includes(code) && !/result|output/i.test(message);

/** Whether the value nests deeper than Writ's limit. Recursing over such a value could overflow the stack. */
export function nestsTooDeep(value: unknown, depth = 0): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return depth >= limits.nestingDepth || Object.values(value).some((item) => nestsTooDeep(item, depth + 1));
}

/** Drops what belongs to the protocol from a tool's result, so that the result is the same in every revision. */
export function withoutProtocolFields({ resultType, _meta, ...result }: Record<string, unknown>): JsonObject {
  const own = Object.entries(_meta ?? {}).filter(([key]) => !key.startsWith('io.modelcontextprotocol/'));
  return (own.length > 0 ? { ...result, _meta: Object.fromEntries(own) } : result) as JsonObject;
}

export function refused(what: string, why: string, wasWriteSent: boolean): Outcome {
  const problem = `The server refused the call (${why})`;
  const message = `${problem}. Check the tool, its arguments and the server's login.`;
  return {
    effect: 'none',
    basis: wasWriteSent ? 'reported' : 'observed',
    summary: `${what}: the target refused`,
    ranToEnd: true,
    problem,
    error: { code: 'tool_error', message },
  };
}

export interface ToolEffects {
  writes: boolean;
  readOnlyHint?: boolean;
  /** Set for a call of a pinned tool. */
  pin?: string;
}

/** The protocol does not say whether a tool that did not finish had changed anything, unless the tool only reads. */
function unfinished(failed: Outcome & { error: Failure }, { writes, readOnlyHint }: ToolEffects): Outcome {
  if (!writes) return failed;
  return readOnlyHint ? { ...failed, basis: 'reported' } : answeredInDoubt(failed, failed.error);
}

export function askedForInput(what: string, asked: string, effects: ToolEffects): Outcome {
  const problem = `The tool stopped to ask for input (${asked})`;
  const message = `${problem}. Writ cannot answer a tool's questions: give it all that it needs as arguments.`;
  const summary = `${what} asked for input`;
  return unfinished(
    { effect: 'none', summary, ranToEnd: true, problem, error: { code: 'tool_error', message } },
    effects,
  );
}

/** A pinned tool's result up to this size is kept only in the ledger, which saves storing an artifact. */
const INLINE_BYTES = 4 * KiB;

/** The result as the Observation holds it, with secrets masked, and the spooled files to save. */
async function keep(
  given: JsonObject,
  mayInline: boolean,
  context: ChannelContext,
): Promise<{ result: JsonObject; answers?: string[] }> {
  const json = JSON.stringify(given);
  const isSmall = mayInline && Buffer.byteLength(json) <= INLINE_BYTES;
  if (isSmall && context.known.maskText(json) === json) {
    const exact = parseExactly(json, context) as JsonObject | undefined;
    if (exact) return { result: { ...exact, truncated: false, uri: undefined, inline: true } };
  }
  const { file, uri, paths } = await spoolMasked(context, 'result.json', Readable.from([json]));
  const { text, truncated } = await previewOutput(new OutputFile(file), context.previewBytes);
  const whole = truncated ? undefined : (parseExactly(text, context) as JsonObject | undefined);
  const shown = whole ?? { content: [{ type: 'text', text }], isError: given.isError };
  return { result: { ...shown, truncated, uri, inline: undefined }, answers: paths };
}

export async function concludeCall(
  given: JsonObject,
  what: string,
  effects: ToolEffects,
  context: ChannelContext,
): Promise<Outcome> {
  if (nestsTooDeep(given)) throw new Error('Its result nests too deep');
  const done = { ranToEnd: true, ...(await keep(given, effects.pin !== undefined, context)) };
  if (given.isError !== true)
    return { ...done, effect: effects.writes ? 'applied' : 'none', summary: `${what} answered` };
  const reportedText = String((given.content as JsonObject[] | undefined)?.[0]?.text ?? 'no reason given');
  const problem = `The tool reported an error (${oneLine(context.known.maskText(reportedText), 400)})`;
  const error: Failure = { code: 'tool_error', message: `${problem}. Read result.content.` };
  return unfinished(
    { ...done, effect: 'none', summary: `${what} reported an error`, problem, error },
    effects,
  );
}
