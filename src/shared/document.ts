import { isSafeNumber } from 'lossless-json';
import { parseDocument as parseYaml, visit } from 'yaml';
import { type ErrorCode, messageOf, WritError } from './errors.js';
import { shorten } from './text.js';

/** Reads a YAML or JSON file's bytes into plain data. */
export function parseDocument(bytes: Uint8Array, code: ErrorCode, what: string): unknown {
  // YAML counts a lone CR as a line break, and this parser does not.
  const text = decodeText(bytes, code, what).replace(/\r\n?/g, '\n');
  try {
    const document = parseYaml(text, { merge: true, resolveKnownTags: false, logLevel: 'error' });
    if (document.errors[0]) throw document.errors[0];
    visit(document, {
      Scalar(_, { value, source = '' }) {
        if (typeof value === 'number' && /^-?\d+\.\d+$/.test(source) && !isSafeNumber(source))
          throw new Error(`${source} has more digits than a number keeps; put it in quotes`);
      },
    });
    return document.toJS();
  } catch (cause) {
    const reason = shorten(messageOf(cause).trimEnd(), 600);
    throw new WritError(code, `${what} is not valid YAML or JSON: ${reason}`, { cause });
  }
}

export function decodeText(bytes: Uint8Array, code: ErrorCode, what: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new WritError(code, `${what} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}
