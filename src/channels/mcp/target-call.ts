import { setTimeout as sleep } from 'node:timers/promises';
import { ProtocolError, ProtocolErrorCode, specTypeSchemas, type Tool } from '@modelcontextprotocol/client';
import { z } from 'zod';
import { messageOf } from '../../shared/errors.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import type { ToolDefinition } from '../../shared/tools.js';
import { withoutProtocolFields } from './result.js';
import type { TargetConnection } from './target-connection.js';

const POLL_MS = { first: 100, longest: 5000 };
const MAX_FAILED_POLLS = 3;
const ASKS_FOR_INPUT = [
  ProtocolErrorCode.MissingRequiredClientCapability,
  ProtocolErrorCode.UrlElicitationRequired,
];

const taskHandle = z.object({ task: z.object({ taskId: z.string() }) });

/** The tool stopped to ask for input. The message is what it asked for. */
export class InputRequired extends Error {
  static of(requests: unknown): InputRequired {
    const asked = Object.values(isObject(requests) ? requests : {})
      .filter(isObject)
      .map(({ method, params }) => (isObject(params) && params.message) || method);
    return new InputRequired(asked.join('; ') || 'it wants the call sent again');
  }
}

/** Sends one `tools/call`, and returns the tool's result. If the server makes it a task, waits for the task. */
export async function callTool(
  connection: TargetConnection,
  params: { name: string; arguments: JsonObject },
  definition: ToolDefinition | undefined,
): Promise<JsonObject> {
  const call = connection.agreement.kind === 'modern' ? callModern : callLegacy;
  try {
    return (await call(connection, params, definition)) as JsonObject;
  } catch (error) {
    const isAsking = error instanceof ProtocolError && ASKS_FOR_INPUT.includes(error.code);
    throw isAsking ? new InputRequired(error.message) : error;
  }
}

type Call = (...given: Parameters<typeof callTool>) => Promise<object>;

/** Up to 2025-11-25, the client asks for a task, and `tasks/result` waits for it. */
const callLegacy: Call = async (connection, params, definition) => {
  const { client, options } = connection;
  if (definition?.execution?.taskSupport !== 'required')
    return client.request({ method: 'tools/call', params }, options);
  const request = { method: 'tools/call', params: { ...params, task: {} } };
  const answer = await client.request(request, specTypeSchemas.Result, options);
  const taskId = taskHandle.safeParse(answer).data?.task.taskId;
  if (taskId === undefined) return toolResultOf(answer);
  return awaitTask(connection, taskId, () =>
    client.request({ method: 'tasks/result', params: { taskId } }, specTypeSchemas.Result, options),
  );
};

/** From 2026-07-28, the server decides on a task, and the client polls it. */
const callModern: Call = async (connection, params, definition) => {
  // The SDK copies some arguments into headers, as the input schema says. Given a definition, it never retries
  // the call, and with no output schema it compiles nothing.
  const inputSchema = (definition?.inputSchema ?? { type: 'object' }) as Tool['inputSchema'];
  const toolDefinition = { name: params.name, inputSchema };
  const { tasks, options } = connection;
  const answer = await tasks.callTool(params, { ...options, toolDefinition, allowInputRequired: true });
  if (answer.kind === 'task')
    return awaitTask(connection, answer.task.taskId, () => pollTask(connection, answer.task.taskId));
  if (answer.result.resultType === 'input_required') throw InputRequired.of(answer.result.inputRequests);
  return toolResultOf(answer.result);
};

async function pollTask({ tasks, options }: TargetConnection, taskId: string): Promise<object> {
  let failedPolls = 0;
  for (let pauseMs = POLL_MS.first; ; pauseMs = Math.min(pauseMs * 1.5, POLL_MS.longest)) {
    const task = await tasks
      .get(taskId, options)
      .catch((error) => (++failedPolls < MAX_FAILED_POLLS ? undefined : Promise.reject(error)));
    if (task) failedPolls = 0;
    if (task?.status === 'completed') return task.result;
    if (task?.status === 'input_required') throw InputRequired.of(task.inputRequests);
    if (task?.status === 'failed' || task?.status === 'cancelled') {
      const text = task.status === 'failed' ? task.error.message : 'The server cancelled the task';
      return { isError: true, content: [{ type: 'text', text }] };
    }
    const askedMs = Math.min(task?.pollIntervalMs ?? pauseMs, POLL_MS.longest);
    await sleep(Math.max(askedMs, POLL_MS.first), undefined, { signal: options.signal });
  }
}

async function awaitTask(
  { client, options }: TargetConnection,
  taskId: string,
  wait: () => Promise<object>,
): Promise<object> {
  try {
    return toolResultOf(await wait());
  } catch (error) {
    const cancel = { method: 'tasks/cancel', params: { taskId } };
    if (options.signal?.aborted || error instanceof InputRequired)
      await client.request(cancel, specTypeSchemas.Result, { timeout: 1000 }).catch(() => {});
    // The task has begun, so no error may pass for a refusal of the call.
    throw error instanceof InputRequired ? error : new Error(messageOf(error));
  }
}

/** Checks a tool's result, and drops what belongs to the protocol, so that it is the same in every revision. */
function toolResultOf(answer: object): object {
  const checked = specTypeSchemas.CallToolResult['~standard'].validate(answer);
  if (checked.issues) throw new Error('Its result is malformed');
  return withoutProtocolFields(checked.value);
}
