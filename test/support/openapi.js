import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { readOpenApiTools } from '../../dist/config/openapi/read-tools.js';
import { temporaryFolder } from './processes.js';

export const documentOf = (paths, more) => ({
  openapi: '3.0.3',
  info: { title: 'Desk', version: '1' },
  paths,
  ...more,
});

/** Writes the files, and reads the first one as a document. */
export function readFiles(files, target) {
  const folder = temporaryFolder('openapi');
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    const isText = typeof content === 'string' || Buffer.isBuffer(content);
    writeFileSync(join(folder, name), isText ? content : JSON.stringify(content));
  }
  return readOpenApiTools(join(folder, Object.keys(files)[0]), target);
}

export const readPaths = (paths, more, target) => readFiles({ 'desk.json': documentOf(paths, more) }, target);

/** The tool of a document that has one operation, a POST. */
export async function toolOf(operation, { path = '/x', target, ...more } = {}) {
  const { tools, skipped } = await readPaths({ [path]: { post: operation } }, more, target);
  if (skipped[0]) throw new Error(skipped[0].reason);
  return tools[0];
}

export const bodyOf = (schema, type = 'application/json', encoding = undefined) => ({
  requestBody: { content: { [type]: { schema, encoding } } },
});
