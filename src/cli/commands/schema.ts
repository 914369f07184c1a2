import { schemas } from '../../workers/schemas.js';
import { printJson } from '../print.js';

export async function schema(which: keyof typeof schemas): Promise<void> {
  await printJson(await schemas[which]());
}
