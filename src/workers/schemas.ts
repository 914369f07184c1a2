import { configSchema } from '../config/config.js';
import { locateHome } from '../config/home.js';
import { jsonSchemaOf } from '../request/json-schema.js';
import { requestFileShape } from '../request/request.js';

/** The documents that `writ schema` prints. */
export const schemas = {
  request: (): object => ({ title: 'A Writ request', ...jsonSchemaOf(requestFileShape(), {}) }),
  config: (): object => ({ title: 'writ.yaml', ...jsonSchemaOf(configSchema(locateHome()), {}) }),
  openapi: async (): Promise<object> => (await import('../gateway/openapi.js')).openApiDocument(),
};
