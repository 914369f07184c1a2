import { parseArtifactUri } from '../../shared/artifact.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, write } from '../print.js';
import { bytesOf } from '../request-file.js';

export async function get(uri: string, options: CommonOptions): Promise<void> {
  const client = await connect({ tenant: options.tenant ?? parseArtifactUri(uri)?.tenant });
  for await (const bytes of (await client.download(uri)).content) await write('stdout', bytes);
}

export async function put(file: string, options: CommonOptions): Promise<void> {
  const client = await connect(options, { startIfDown: true });
  await printLines([await client.upload(bytesOf(file))]);
}
