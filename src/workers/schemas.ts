import { configJsonSchema } from '../config/json-schema.js';
import { jsonSchemaOf } from '../request/json-schema.js';
import { requestFileShape } from '../request/request.js';

/** The documents that `writ schema` prints. */
export const schemas = {
  request: (): object => ({ title: 'A Writ request', ...jsonSchemaOf(requestFileShape(), {}) }),
  config: configJsonSchema,
  openapi: async (): Promise<object> => (await import('../gateway/openapi.js')).openApiDocument(),
};
