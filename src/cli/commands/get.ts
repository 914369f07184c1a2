import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, printObservation, wantsJson } from '../print.js';
import { describeTimeline } from '../timeline.js';

export async function get(id: string, options: CommonOptions & { record?: boolean }): Promise<void> {
  const client = await connect(options);
  if (!options.record && wantsJson(options)) return printJson(await client.get(id));
  const record = await client.record(id);
  if (options.record) return printJson(record);
  await printObservation(record.observation, options);
  await printLines(describeTimeline(record));
}
