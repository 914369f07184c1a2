import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, table, wantsJson } from '../print.js';

export async function capabilities(options: CommonOptions): Promise<undefined> {
  const listed = await (await connect(options)).listCapabilities();
  if (wantsJson(options)) return void (await printJson(listed));
  const rows = listed.map(({ name, risk, input, description = '' }) => [
    name,
    risk,
    Object.keys(input.properties ?? {}).join(', '),
    description,
  ]);
  await printLines(table([['CAPABILITY', 'RISK', 'INPUT', 'DESCRIPTION'], ...rows]));
}
