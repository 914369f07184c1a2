import type { CallToolResult } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { type FilesPayload, files } from '../../../channels/files/action.js';
import { asJson } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import { validate } from '../../../shared/validate.js';
import { MAX_IMAGE_BYTES, readArtifact } from './artifact-content.js';
import { filesText, joinParts, notesOn } from './plain-text.js';
import type { McpSession } from './session.js';
import { defineTool, toToolResult } from './tool.js';

const IMAGE_NAME = /\.(png|jpe?g|gif|webp)$/i;
/** A loose pattern can match thousands of lines, and the first hundred show that. */
const DEFAULT_MATCHES = 100;

const text = z.string().optional();
const flag = z.boolean().optional();
const count = z.int().optional();

const input = z.strictObject({
  op: z.enum(['read', 'search', 'edit', 'patch', 'write', 'list', 'stat', 'remove']),
  path: text,
  startLine: count,
  endLine: count,
  pattern: text,
  literal: flag,
  ignoreCase: flag,
  glob: text,
  oldText: text,
  newText: text,
  replaceAll: flag,
  content: text,
  offset: count,
  limit: count,
});

function payloadOf(given: z.output<typeof input>): FilesPayload {
  // Some models fill every argument that they do not need with "", 0 or false.
  const mayBeEmpty = given.op === 'edit' ? ['oldText', 'newText'] : given.op === 'write' ? ['content'] : [];
  const present = Object.entries(given).filter(([name, value]) => value || mayBeEmpty.includes(name));
  const defaults = { read: { startLine: 1 }, search: { limit: DEFAULT_MATCHES } }[given.op as string];
  return validate(
    files.payload,
    { ...defaults, ...Object.fromEntries(present) },
    'invalid_request',
    'The input',
  );
}

/** Reads a whole file, if the first page showed that it is small enough and may be an image. */
async function imageIn(
  path: string,
  { result, error }: Observation,
  session: McpSession,
  signal: AbortSignal | undefined,
): Promise<CallToolResult['content'][number] | undefined> {
  const mayBeImage = IMAGE_NAME.test(path) || String(result?.text).includes('\0');
  if (error || !mayBeImage || !(Number(result?.bytes) <= MAX_IMAGE_BYTES)) return undefined;
  const whole = await session.runInEnvironment(
    { actionType: 'files', actionPayload: { op: 'read', path } },
    { signal },
  );
  const uri = whole.result?.uri;
  if (typeof uri !== 'string') return undefined;
  return (await readArtifact(session.client, uri, 0)).content.find(({ type }) => type === 'image');
}

export const filesTool = defineTool(
  {
    name: 'files',
    description: `Works on the sandbox's files. Paths start at /workspace. By op:
read: a page of text, or lines startLine to endLine (from 1). Shows images.
search: lines that match the regular expression pattern (literal, ignoreCase), in files below path that match glob, such as *.ts. With only a glob, finds files. Skips ignored files.
edit: replaces the exact oldText, which must occur once unless replaceAll, with newText.
patch: content is a unified diff of that file. Line numbers are optional.
write: content is the whole file. Creates folders.
list and search are paged by offset and limit.`,
    annotations: { openWorldHint: false },
  },
  input,
  async (given, session, { signal }) => {
    const payload = payloadOf(given);
    const observation = await session.runInEnvironment(
      { actionType: 'files', actionPayload: asJson(payload) },
      { signal },
    );
    const result = toToolResult(
      observation,
      joinParts(filesText(payload, observation), notesOn(observation)),
    );
    const image = payload.op === 'read' && (await imageIn(payload.path, observation, session, signal));
    return image ? { content: [image] } : result;
  },
);
