import type { HttpTarget } from '../../shared/network/targets.js';
import type { DocumentTools } from './operations.js';

/**
 * Reads an OpenAPI 3.0 or 3.1 document on a worker thread, and describes each operation as a tool. Throws
 * `invalid_config` if the file is not usable.
 *
 * With `target`, the base path is that of the server at its origin, and the headers that it adds are not
 * arguments.
 */
export async function readOpenApiTools(
  path: string,
  target?: Pick<HttpTarget, 'origin' | 'headers' | 'idempotency'>,
): Promise<DocumentTools> {
  const { toolsOnThread } = await import('./operations.js');
  const headers = [Object.keys(target?.headers ?? {}), target?.idempotency?.header ?? []].flat();
  return toolsOnThread({ owner: `openapi ${path}` }, path, { origin: target?.origin, headers });
}
