import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WritClient } from '../client/client.js';
import { followOutput, type OutputSink } from '../client/follow-output.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import { printApprovalNotice } from './approval-notice.js';
import { cancellable } from './submit-and-wait.js';
import { inRawMode, terminalSize } from './terminal.js';
import { connectTo } from './tunnel.js';

const RETRY_MS = 50;

/**
 * Submits an `interactive` shell request, streams its output to `sink`, and passes this process's stdin and
 * terminal size to the command until it ends.
 */
export function submitInteractively(
  client: WritClient,
  draft: JsonObject,
  sink: OutputSink,
): Promise<Observation> {
  const request = client.complete(draft);
  const { operationId } = request;
  return cancellable(client, operationId, async () => {
    const ticket = await client.issueTicket(request, undefined, printApprovalNotice);
    const first = await client.submit({ ...request, authorizationTicket: ticket });
    if (first.status === 'rejected') return first;

    const ended = new AbortController();
    const forwarder = new InputForwarder(client, operationId, ticket, ended.signal);
    let forwarding: Promise<void> | undefined;
    let failure: unknown;
    const onRunning = (observation: Observation): void => {
      sink.onRunning?.(observation);
      if (observation.phase !== 'execute') return;
      // Stop a command that can no longer get its input, instead of leaving it to wait.
      forwarding ??= forwarder.run().catch(async (error) => {
        failure = error;
        // `forbidden` means that --id named a command which another terminal started and still drives.
        if (!hasCode(error, 'forbidden')) await client.cancel(operationId, '0').catch(() => {});
      });
    };
    onRunning(first);
    const observation = await followOutput(client, operationId, { ...sink, onRunning }).finally(() => {
      ended.abort();
      return forwarding;
    });
    if (failure) throw failure;
    return observation;
  });
}

/** Sends stdin through the command's tunnel, and reconnects if the gateway restarts. */
class InputForwarder {
  #sentBytes = 0;

  constructor(
    private readonly client: WritClient,
    private readonly operationId: string,
    private readonly ticket: string,
    private readonly ended: AbortSignal,
  ) {}

  async run(): Promise<void> {
    // Until the command has started, the terminal stays as it is, so that Ctrl-C cancels the operation.
    const first = await this.#connect();
    if (!first) return;
    await inRawMode(async () => {
      for (let tunnel: Socket | undefined = first; tunnel; tunnel = await this.#connect())
        await this.#forward(tunnel);
    });
  }

  /** Waits until the command takes input, and returns its tunnel. Undefined once the command has ended. */
  async #connect(): Promise<Socket | undefined> {
    while (!this.ended.aborted) {
      try {
        return await connectTo(this.client, this.operationId, this.ticket);
      } catch (error) {
        if (hasCode(error, 'process_closed')) break;
        if (!hasCode(error, 'not_ready', 'gateway_unreachable', 'host_unreachable', 'store_unavailable'))
          throw error;
        await sleep(RETRY_MS);
      }
    }
    return undefined;
  }

  /** Forwards input until the tunnel closes. */
  #forward(tunnel: Socket): Promise<void> {
    const { stdin } = process;
    const send = (message: JsonObject): boolean => tunnel.write(`${JSON.stringify(message)}\n`);
    const sendSize = (): boolean => send({ resize: terminalSize() });
    const sendEof = (): boolean => send({ eof: true });
    const sendBytes = (bytes: Buffer): void => {
      this.#sentBytes += bytes.length;
      if (!send({ base64: bytes.toString('base64') })) stdin.pause();
    };
    const screens = [process.stdout, process.stderr];
    const done = new AbortController();

    return new Promise<void>((resolve, reject) => {
      const close = (): void => resolve();
      if (this.ended.aborted) return close();
      this.ended.addEventListener('abort', close, { signal: done.signal });
      tunnel.on('error', close).on('end', close);
      createInterface(tunnel)
        .on('error', close)
        .once('line', (line) => {
          // A person sees a lost key and types it again. A pipe's reader would go on with damaged input.
          if (!stdin.isTTY && JSON.parse(line).received !== this.#sentBytes) return reject(inputLost());
          tunnel.on('drain', () => stdin.resume());
          stdin.on('data', sendBytes).on('end', sendEof).resume();
          if (stdin.readableEnded) sendEof();
          for (const screen of screens) screen.on('resize', sendSize);
          sendSize();
        });
    }).finally(() => {
      done.abort();
      stdin.off('data', sendBytes).off('end', sendEof).pause();
      for (const screen of screens) screen.off('resize', sendSize);
      tunnel.destroy();
    });
  }
}

const inputLost = (): WritError =>
  new WritError(
    'process_closed',
    'Part of stdin did not reach the command, so the command was cancelled. Either Writ restarted, or the input is larger than --disk. Run it again.',
  );
