import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { parseRequest } from '../request/request.js';
import { decodeText, parseDocument } from '../shared/document.js';
import { messageOf, WritError } from '../shared/errors.js';
import { isObject, type JsonObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { upTo } from '../shared/streams.js';
import { formatBytes } from '../shared/text.js';
import type { CommonOptions } from './connect.js';

/** The bytes of a file, or of stdin for "-". */
export async function* bytesOf(file: string): AsyncGenerator<Buffer> {
  try {
    yield* file === '-' ? process.stdin : createReadStream(file);
  } catch (cause) {
    throw new WritError('invalid_request', `${file} cannot be read (${messageOf(cause)}). Check the path.`);
  }
}

/** Reads a file, and throws `tooLarge()` once it exceeds the size limit of a request. */
export function readBounded(file: string, tooLarge: () => WritError): Promise<Buffer> {
  return buffer(upTo(bytesOf(file), limits.requestBytes, tooLarge));
}

export async function readText(file: string): Promise<string> {
  const tooLarge = (): WritError =>
    new WritError(
      'request_too_large',
      `${file} is larger than ${formatBytes(limits.requestBytes)}. Check which file it is.`,
    );
  return decodeText(await readBounded(file, tooLarge), 'invalid_request', file);
}

/** Reads and parses a JSON or YAML file, or stdin for "-". */
export async function readDocument(file: string): Promise<unknown> {
  const name = file === '-' ? 'The input' : file;
  const tooLarge = (): WritError =>
    new WritError(
      'request_too_large',
      `${name} is larger than ${formatBytes(limits.requestBytes)}. Store large content with \`writ artifact put\`, and name it by URI.`,
    );
  const document = parseDocument(await readBounded(file, tooLarge), 'invalid_request', name);
  if (document === null)
    throw new WritError(
      'invalid_request',
      `${name} is empty. Check which file it is, and that it was saved.`,
    );
  return document;
}

/**
 * Validates a draft (a request that may still lack its operationId and ticket), and determines its tenant.
 * Commands call this first, so that a mistake is reported before the stack is started or a file is uploaded.
 */
export function checkDraft(
  document: unknown,
  options: CommonOptions,
): { draft: JsonObject; tenant?: string } {
  const { identity } = parseRequest(
    isObject(document)
      ? {
          ...document,
          operationId: document.operationId === undefined ? 'to-be-filled' : document.operationId,
        }
      : document,
  );
  if (options.tenant && identity.tenant && options.tenant !== identity.tenant) {
    throw new WritError(
      'invalid_request',
      `identity.tenant is ${identity.tenant}, but --tenant is ${options.tenant}. Drop one.`,
    );
  }
  return { draft: document as JsonObject, tenant: options.tenant ?? identity.tenant };
}
