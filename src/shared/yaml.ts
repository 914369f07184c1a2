import { CST, type Document, isScalar, Lexer, LineCounter, parseDocument, visit } from 'yaml';
import { limits } from './limits.js';

/**
 * Like the library's `parseDocument`, but in linear time. Throws for a repeated key, and for too many values.
 */
export function parseYaml(text: string, options: Parameters<typeof parseDocument>[1]): Document.Parsed {
  assertFewValues(text);
  const lineCounter = new LineCounter();
  // Check for repeated keys below. The library's own check takes quadratic time.
  const document = parseDocument(text, { ...options, lineCounter, uniqueKeys: false });
  if (document.errors.length > 0) return document;
  visit(document, {
    Map(_, { items }) {
      const seen = new Set<unknown>();
      for (const { key } of items) {
        if (!isScalar(key)) continue;
        if (seen.has(key.value)) {
          const { line, col } = lineCounter.linePos(key.range?.[0] ?? 0);
          throw new Error(
            `Map keys must be unique at line ${line}, column ${col}: ${key.source} is given twice`,
          );
        }
        seen.add(key.value);
      }
    },
  });
  return document;
}

/** Refuses an oversized document early. Lexing takes a small part of the time that parsing does. */
function assertFewValues(text: string): void {
  if (text.length <= limits.requestValues) return;
  // Count commas and entries apart. In `{a: 1, b: 2}` one value follows both, so their sum would be too high.
  let commas = 0;
  let entries = 0;
  for (const token of new Lexer().lex(text)) {
    const type = CST.tokenType(token);
    if (type === 'comma') commas++;
    else if (type === 'map-value-ind' || type === 'seq-item-ind') entries++;
    if (Math.max(commas, entries) > limits.requestValues)
      throw new Error(
        `it holds more than ${limits.requestValues} values. Upload large data as an artifact, and name it by URI. If workspace.files lists more than ${limits.workspaceFiles} files, use an archive`,
      );
  }
}
