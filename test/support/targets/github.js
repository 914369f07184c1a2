import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { OpenAPIBackend } from 'openapi-backend';
import { onLoopback } from '../network/sites.js';
import { ROOT } from '../processes.js';

/** GitHub's own description of its API, which `scripts/setup.js --for-tests` downloads. */
export const GITHUB_DOCUMENT = join(ROOT, '.tools/github-openapi/api.github.com.json');

/**
 * A stand-in for GitHub that shares no code with Writ: openapi-backend routes each request by the document, and
 * checks it against the operation. `seen` has every request, and `loseNextAnswer` drops one answer.
 */
export async function startGitHub() {
  // The validator refuses a `nullable` that has no `type` beside it, which the document has in places.
  // It also reads the path segment "1" as both an integer and a string, which no `oneOf` of the two accepts.
  const definition = JSON.parse(readFileSync(GITHUB_DOCUMENT, 'utf8'), (_, value) => {
    if (!value?.oneOf && value?.nullable !== true) return value;
    const { oneOf, nullable, ...rest } = value;
    const schema = { ...rest, ...(oneOf && { anyOf: oneOf }) };
    return nullable ? { anyOf: [schema, { type: 'null' }] } : schema;
  });
  const ajvOpts = { validateFormats: false, validateSchema: false, logger: false };
  const api = await new OpenAPIBackend({ definition, quick: true, ajvOpts }).init();
  const judge = ({ method, url, headers, body }) => {
    const [path, query = ''] = url.split('?');
    const request = { method, path, query, headers, body };
    const operation = api.router.matchOperation(request);
    const errors = operation && api.validator.validateRequest(request, operation).errors;
    return { operationId: operation?.operationId, errors: errors ?? [] };
  };

  const seen = [];
  let losesAnswer = false;
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    const sent = await text(request);
    const body = headers['content-type'] === 'application/json' ? JSON.parse(sent) : sent || undefined;
    const { operationId, errors } = judge({ method, url, headers, body });
    seen.push({ operationId, errors, method, url, headers, body });
    if (losesAnswer) {
      losesAnswer = false;
      return request.socket.destroy();
    }
    response.writeHead(operationId && errors.length === 0 ? 200 : 422, {
      'content-type': 'application/json',
    });
    response.end(JSON.stringify({ number: seen.length }));
  });
  const loseNextAnswer = () => {
    losesAnswer = true;
  };
  return { ...(await onLoopback(server)), seen, judge, loseNextAnswer, operations: api.getOperations() };
}
