import { type CommonOptions, connect } from '../connect.js';
import { printJson, printObservation } from '../print.js';

export async function get(id: string, options: CommonOptions & { record?: boolean }): Promise<undefined> {
  const client = await connect(options);
  await (options.record
    ? printJson(await client.record(id))
    : printObservation(await client.get(id), options));
}
