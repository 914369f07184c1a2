import type { CallToolResult, Tool } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { asJson, type JsonObject } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import { validate } from '../../../shared/validate.js';
import type { ExecuteOptions } from '../../execute.js';
import type { McpSession } from './session.js';

export interface WritTool {
  listing: Tool;
  /** Whether the result's text is written for a model, and is not the JSON of its `structuredContent`. */
  hasPlainText?: boolean;
  call(given: JsonObject, session: McpSession, options: ExecuteOptions): Promise<CallToolResult>;
}

/** The schema that a model reads in every request, so it leaves out the bounds, which the call still checks. */
function briefSchemaOf(input: z.ZodType): Tool['inputSchema'] {
  const { $schema, ...schema } = z.toJSONSchema(input, {
    io: 'input',
    override({ jsonSchema }) {
      for (const key of ['minimum', 'maximum', 'minLength', 'propertyNames']) delete jsonSchema[key];
    },
  });
  return schema as Tool['inputSchema'];
}

export function defineTool<Input extends z.ZodType>(
  listing: Omit<Tool, 'inputSchema'>,
  input: Input,
  call: (given: z.output<Input>, session: McpSession, options: ExecuteOptions) => Promise<CallToolResult>,
): WritTool {
  return {
    listing: { ...listing, inputSchema: briefSchemaOf(input) },
    hasPlainText: true,
    call(given, ...rest) {
      // Some models give null for every optional argument.
      const present = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
      return call(validate(input, present, 'invalid_request', 'The input'), ...rest);
    },
  };
}

/** The result of a call that ran an operation: `text` for the model, and the Observation for programs. */
export function toToolResult(observation: Observation, text: string): CallToolResult {
  const isError = !['completed', 'verified', 'running'].includes(observation.status);
  return { isError, content: [{ type: 'text', text }], structuredContent: asJson(observation) };
}
