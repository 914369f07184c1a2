import { userInfo } from 'node:os';
import { parseDocument } from '../../shared/document.js';
import { parseResolution } from '../../shared/resolution.js';
import { type CommonOptions, connect } from '../connect.js';
import { printObservation } from '../print.js';
import { untilSettled } from '../submit-and-wait.js';

interface ResolveOptions extends CommonOptions {
  effect: string;
  reason: string;
  result?: string;
  by?: string;
}

export async function resolve(id: string, options: ResolveOptions): Promise<void> {
  const { effect, reason, by = userInfo().username } = options;
  const result =
    options.result === undefined
      ? undefined
      : parseDocument(Buffer.from(options.result), 'invalid_request', '--result');
  const resolution = parseResolution({ effect, reason, by, result });
  const client = await connect(options);
  await printObservation(await untilSettled(client, await client.resolve(id, resolution)), options);
}
