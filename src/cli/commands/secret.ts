import { createInterface } from 'node:readline/promises';
import { Writable } from 'node:stream';
import { decodeText } from '../../shared/document.js';
import { WritError } from '../../shared/errors.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList, write } from '../print.js';
import { readBounded } from '../request-file.js';

interface SecretOptions extends CommonOptions {
  user?: string;
}

export async function set(name: string, options: SecretOptions): Promise<void> {
  const typed = process.stdin.isTTY ? await promptHidden(`Value of ${name}: `) : await readStdin();
  // Trim the value: `echo` and editors add a line break, and credentials do not begin or end with whitespace.
  await (await connect(options, { startIfDown: true })).setSecret(name, typed.trim(), options.user);
  await printLines([`Stored the secret ${name}.`], 'stderr');
}

export async function ls(options: CommonOptions): Promise<void> {
  const secrets = await (await connect(options)).listSecrets();
  await printList(secrets, options, {
    SECRET: (one) => one.name,
    USER: (one) => one.user ?? '(all)',
    SET: (one) => one.updatedAt,
  });
}

export async function rm(name: string, options: SecretOptions): Promise<void> {
  await (await connect(options)).removeSecret(name, options.user);
  await printLines([`Removed the secret ${name}.`], 'stderr');
}

async function readStdin(): Promise<string> {
  const bytes = await readBounded(
    '-',
    () =>
      new WritError('request_too_large', 'The input is far too large for a secret. Check what is piped in.'),
  );
  return decodeText(bytes, 'invalid_request', 'The secret');
}

async function promptHidden(question: string): Promise<string> {
  const output = new Writable({ write: (_chunk, _encoding, done) => done() });
  const lines = createInterface({ input: process.stdin, output, terminal: true });
  lines.once('SIGINT', () => {
    lines.close();
    process.kill(process.pid, 'SIGINT');
  });
  await write('stderr', question);
  return lines.question('').finally(() => {
    lines.close();
    return write('stderr', '\n');
  });
}
