import { type CommonOptions, connect } from '../connect.js';
import { printList } from '../print.js';

export async function capabilities(options: CommonOptions): Promise<void> {
  const listed = await (await connect(options)).listCapabilities();
  await printList(listed, options, {
    CAPABILITY: (one) => one.name,
    RISK: (one) => one.risk,
    INPUT: (one) => Object.keys(one.input.properties ?? {}).join(', '),
    DESCRIPTION: (one) => one.description,
  });
}
