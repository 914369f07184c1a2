import { buffer } from 'node:stream/consumers';
import type { CallToolResult, Tool } from '@modelcontextprotocol/server';
import { messageOf } from '../../../shared/errors.js';
import { asJson, isObject, type JsonObject } from '../../../shared/json.js';
import { KiB } from '../../../shared/limits.js';
import { decodeBody } from '../../../shared/network/media-type.js';
import type { Observation } from '../../../shared/observation.js';
import { shorten } from '../../../shared/text.js';
import type { ToolListing } from '../../../shared/tools.js';
import type { WritClient } from '../../client.js';
import { MAX_IMAGE_BYTES, readArtifact } from './artifact-content.js';
import { joinParts, note, notesOn } from './plain-text.js';
import { splitRepeatOf, withAdvice, withRepeatOf } from './repeat-of.js';
import type { WritTool } from './tool.js';

/** The key in a result's `_meta` that holds the Observation. */
export const OBSERVATION_KEY = 'writ/observation';
/** A larger HTTP body is given a page at a time, since an API's author did not size it for a model. */
const WHOLE_BODY_BYTES = 256 * KiB;
const STAND_IN_LENGTH = 4000;

type Answer = Partial<CallToolResult>;

const textOf = (text: string): CallToolResult['content'] => (text ? [{ type: 'text', text }] : []);

const download = async (client: WritClient, uri: string): Promise<Buffer> =>
  buffer((await client.download(uri)).content);

/** The server's own result. An Observation holds only a preview of a large one, so that is read from its artifact. */
async function mcpAnswerOf(result: JsonObject, client: WritClient): Promise<Answer> {
  const { truncated, uri } = result;
  const whole =
    truncated && typeof uri === 'string' ? JSON.parse(String(await download(client, uri))) : result;
  const { content = [], structuredContent, _meta } = whole as Answer;
  if (whole !== result || !truncated) return { content, structuredContent, _meta };
  // Very long evidence can crowd even a small result out of the Observation.
  return {
    content: [...content.filter(({ type }) => type === 'text'), ...textOf(note('the result was cut'))],
  };
}

/** Whether a write had its effect, and the result is from its lookup or a person instead of from the target. */
function hasStandInResult({ effect, result = {}, recovery }: Observation): boolean {
  const isEmptyAnswer = result.bytes === 0 && recovery?.resolution?.by !== 'lookup';
  return effect === 'applied' && !result.uri && !result.inline && !result.withheld && !isEmptyAnswer;
}

/** Quotes the result from a lookup or a person inside a note, so that the model cannot take it for the tool's own. */
function standInAnswerOf({ operationId, result = {} }: Observation): Answer {
  const found = result.body ?? result.structuredContent ?? result.content;
  const shown = found ? ` Found afterwards: ${shorten(JSON.stringify(found), STAND_IN_LENGTH)}` : '';
  const text = `operation ${operationId} had its effect, but its answer is lost; do not call again.${shown}`;
  return { content: textOf(note(text)) };
}

/** The body of an HTTP answer as the target sent it, followed by the status and the headers that lead further. */
async function httpAnswerOf(result: JsonObject, client: WritClient): Promise<Answer> {
  const { status, headers, body, bytes = 0, truncated, uri } = result;
  const given = isObject(headers) ? headers : {};
  const type = String(given['content-type']);
  const isImage = type.startsWith('image/') && Number(bytes) <= MAX_IMAGE_BYTES;
  const isText = typeof body !== 'string' || !/[\0\ufffd]/.test(body);
  const facts = ['location', 'link', 'retry-after'].flatMap((name) =>
    given[name] ? [`${name}: ${given[name]}`] : [],
  );
  const summary = textOf(status === undefined ? '' : note([`HTTP ${status}`, ...facts].join('; ')));
  if (typeof uri !== 'string' || (isText && !truncated && !isImage))
    return {
      content: [...textOf(typeof body === 'string' ? body : (JSON.stringify(body) ?? '')), ...summary],
    };
  if (isText && !isImage && Number(bytes) <= WHOLE_BODY_BYTES) {
    const text = decodeBody(await download(client, uri), type);
    return { content: [...textOf(text), ...summary] };
  }
  const { content } = await readArtifact(client, uri, 0);
  return { content: [...content, ...summary, ...textOf(note(`the whole body is ${uri}`))] };
}

/**
 * The tool's result as its target gave it, with the Observation in `_meta`. Writ adds a note only when the model
 * needs to know more, such as that the call was a duplicate, or has an unknown outcome.
 */
function resultOf(observation: Observation, answer: Answer, { outputSchema }: ToolListing): CallToolResult {
  const { status, result } = observation;
  const { content = [], structuredContent, _meta } = answer;
  const hasSucceeded = status === 'completed' || status === 'verified';
  const notes = joinParts(
    result?.masked === true && note('a secret in the result was masked'),
    // Passed checks say nothing that the model has to act on.
    notesOn(status === 'verified' ? { ...observation, status: 'completed', evidence: [] } : observation),
  );
  return {
    content: [...content, ...textOf(notes)],
    structuredContent: hasSucceeded ? structuredContent : undefined,
    // Clients refuse a success that lacks the structured content which the tool's schema promises.
    isError: !hasSucceeded || (outputSchema !== undefined && structuredContent === undefined) || undefined,
    _meta: { ..._meta, [OBSERVATION_KEY]: asJson(observation) },
  };
}

/** Serves a tool of an MCP target, or an operation of an OpenAPI document, under `name`. */
export function targetTool(name: string, tool: ToolListing, isHttp: boolean): WritTool {
  const { capability, title, description, annotations, outputSchema, repeatWindowMs } = tool;
  const inputSchema = repeatWindowMs ? withRepeatOf(tool.inputSchema) : tool.inputSchema;
  return {
    listing: { name, title, description, inputSchema, outputSchema, annotations } as Tool,
    async call(given, session, { signal }) {
      const { input, repeatOf } = inputSchema === tool.inputSchema ? { input: given } : splitRepeatOf(given);
      const call = { actionType: 'capability', actionPayload: { name: capability, input }, repeatOf };
      const observation = withAdvice(await session.callCapability(call, { signal }), tool);
      if (hasStandInResult(observation)) return resultOf(observation, standInAnswerOf(observation), tool);
      const read = isHttp ? httpAnswerOf : mcpAnswerOf;
      const answer = await read(observation.result ?? {}, session.client).catch((error) => ({
        // The call has ended, so a failure to fetch its result must not look like a failure of the call.
        content: textOf(note(`${observation.status}, but its result could not be read: ${messageOf(error)}`)),
      }));
      return resultOf(observation, answer, tool);
    },
  };
}
