import pg from 'pg';
import type { Json } from '../../../shared/json.js';
import type { Statement } from '../action.js';

const JSON_TYPES = new Set<number | undefined>([pg.types.builtins.JSON, pg.types.builtins.JSONB]);

/** Sends a list for a json parameter as JSON text. pg would send an array literal, turning `[]` into `{}`. */
export async function valuesOf({ query, params = [] }: Statement, client: pg.Client): Promise<Json[]> {
  if (!params.some(Array.isArray)) return params;
  const types = await parameterTypesOf(query, client);
  return params.map((value, at) =>
    Array.isArray(value) && JSON_TYPES.has(types[at]) ? JSON.stringify(value) : value,
  );
}

function parameterTypesOf(text: string, client: pg.Client): Promise<number[]> {
  let types: number[] = [];
  return new Promise((resolve, reject) => {
    // Override the methods of a real pg.Query, because a pipelined connection accepts no other object.
    const describe = Object.assign(new pg.Query(text), {
      submit(connection: pg.Connection) {
        connection.once('parameterDescription', ({ dataTypeIDs }) => {
          types = dataTypeIDs;
        });
        connection.parse({ name: '', text, types: [] }, true);
        connection.describe({ type: 'S', name: '' }, true);
        connection.sync();
      },
      handleRowDescription() {},
      handleError: reject,
      handleReadyForQuery: () => resolve(types),
    });
    client.query(describe);
  });
}
