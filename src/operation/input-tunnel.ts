import { Duplex } from 'node:stream';
import { z } from 'zod';
import { terminalSize } from '../channels/command-fields.js';
import { contentOf } from '../sandboxes/content.js';
import type { SandboxProcess } from '../sandboxes/sandbox-process.js';
import { WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { type HostContext, sandboxOf } from './step.js';

const LONGEST_LINE_BYTES = MiB;

const inputMessage = z.union([
  z.strictObject({ base64: z.base64() }),
  z.strictObject({ eof: z.literal(true) }),
  z.strictObject({ resize: terminalSize }),
]);

/**
 * Opens the input of a running `interactive` command. The caller writes one JSON message on each line. The
 * tunnel's only answer is its first line, `{ "received": BYTES }`, which tells a caller that reconnects whether
 * any input was lost. The tunnel closes when the command ends or is cancelled.
 */
export async function openInputTunnel(
  deps: HostContext,
  operation: Operation,
  isTerminal: boolean,
): Promise<Duplex> {
  const attached = await runningProcessOf(deps, operation);
  const tunnel = jsonLinesTo(async (given) => {
    const message = inputMessage.parse(given);
    if ('resize' in message) {
      if (isTerminal) await attached.resize(message.resize);
    } else if ('eof' in message) await attached.write({ eof: true });
    else if (!(await attached.write({ content: contentOf(Buffer.from(message.base64, 'base64')) })))
      throw new WritError('process_closed', 'Its stdin is closed. Start another command.');
  });
  tunnel.push(`${JSON.stringify({ received: await attached.inputBytes() })}\n`);

  const closed = new AbortController();
  tunnel.on('error', () => {}).once('close', () => closed.abort());
  const close = (): void => void tunnel.destroy();
  deps.ledger.operations.watch(operation.key, takesNoMoreInput, { signal: closed.signal }).then(close, close);
  return tunnel;
}

const takesNoMoreInput = ({ state, cancelRequestedAt }: Operation): boolean =>
  !['pending', 'sent'].includes(state) || cancelRequestedAt !== undefined;

async function runningProcessOf(deps: HostContext, operation: Operation): Promise<SandboxProcess> {
  const { operationId, state, recoveryToken } = operation;
  if (takesNoMoreInput(operation))
    throw new WritError('process_closed', `The command of ${operationId} has ended. Read its output.`);
  if (state === 'sent') {
    const { provider, id } = await sandboxOf({ ...deps, operation });
    const attached = await provider.attach(id, String(recoveryToken));
    if (attached) return attached;
  }
  throw new WritError('not_ready', `The command of ${operationId} has not started yet. Try again shortly.`);
}

/** A stream that parses each line written to it, and awaits `handle` for it. A bad line closes the stream. */
function jsonLinesTo(handle: (message: unknown) => Promise<void>): Duplex {
  let unfinished = '';
  const take = async (chunk: Buffer): Promise<void> => {
    const lines = (unfinished + chunk.toString('latin1')).split('\n');
    if (lines.some(({ length }) => length > LONGEST_LINE_BYTES)) throw new Error('A line is too long');
    unfinished = lines.pop() as string;
    for (const line of lines) await handle(JSON.parse(line));
  };
  return new Duplex({
    read() {},
    write: (chunk, _, done) => void take(chunk).then(() => done(), done),
    final(done) {
      this.push(null);
      done();
    },
  });
}
