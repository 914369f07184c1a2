import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines } from '../print.js';

export async function ls(options: CommonOptions): Promise<void> {
  await printJson(await (await connect(options, { startIfDown: true })).admin.keys());
}

export async function generate(folder: string, options: { rotateAudit?: boolean }): Promise<void> {
  const { generateKeys } = await import('../../local/generate-keys.js');
  const written = generateKeys(folder, options).map((path) => `Wrote ${path}`);
  await printLines(written.length > 0 ? written : [`${folder} has every key already.`]);
}

export async function rotate(options: CommonOptions & { audit?: boolean; revoke?: boolean }): Promise<void> {
  const { audit, revoke } = options;
  await (await connect(options)).admin.rotateKey({ key: audit ? 'audit' : 'ticket', revoke });
  const older = revoke ? 'are refused' : 'hold until they expire';
  await printLines([
    audit
      ? 'Receipts and checkpoints have a new key. Give verifiers what `writ audit key` prints, and copy audit.keyFile to every other gateway and control worker.'
      : `Tickets have a new key. Those already issued ${older}.`,
  ]);
}
