import { Duplex } from 'node:stream';
import { environmentFor } from '../environments/admission.js';
import { environmentKeyOf, processKeyOf } from '../environments/dependencies.js';
import { contentOf } from '../sandboxes/content.js';
import { WritError } from '../shared/errors.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { openInputTunnel } from './input-tunnel.js';
import { type HostContext, loadRequest, sandboxOf } from './step.js';

/**
 * Opens the stream that a completed `forward` or `attach` operation has authorized: a connection to the port,
 * or the process's stdin. The operation's ticket must still be valid, and revoking it closes the stream.
 * For an `interactive` command, opens that command's own input.
 */
export async function openTunnel(deps: HostContext, operation: Operation): Promise<Duplex> {
  const { ledger, tickets } = deps;
  const { tenant, ticket, operationId } = operation;
  const request = operation.expiredAt ? undefined : await loadRequest(deps, operation.key);
  if (request?.actionType === 'shell' && request.actionPayload.interactive)
    return openInputTunnel(deps, operation, request.actionPayload.tty !== false);
  const payload =
    request?.actionType === 'environment' || request?.actionType === 'process'
      ? request.actionPayload
      : undefined;
  if (!request || operation.status !== 'completed' || (payload?.op !== 'forward' && payload?.op !== 'attach'))
    throw new WritError(
      'invalid_request',
      `Operation ${operationId} is no completed forward or attach. Send one first.`,
    );
  await tickets.assertLive(ticket);
  await environmentFor(deps, request);
  await ledger.environments.touch(environmentKeyOf(operation));

  const { provider, id } = await sandboxOf({ ...deps, operation });
  let tunnel: Duplex;
  if (payload.op === 'forward') {
    tunnel = await provider.dial(id, payload.port).catch((cause) => {
      throw cause instanceof WritError
        ? cause
        : new WritError('target_unreachable', `${cause.message}. Start the server first.`);
    });
  } else {
    const { backgroundProcess } = await ledger.operations.get(processKeyOf(request));
    const attached = backgroundProcess && (await provider.attach(id, backgroundProcess.name));
    const writeInput = async (bytes: Buffer): Promise<void> => {
      if (!(await attached?.write({ content: contentOf(bytes) })))
        throw new WritError('process_closed', 'Its stdin is closed. Start another process.');
    };
    await writeInput(Buffer.alloc(0));
    tunnel = new Duplex({
      read() {},
      write: (chunk, _, done) => void writeInput(chunk).then(() => done(), done),
      final(done) {
        tunnel.push(null);
        done();
      },
    });
  }
  const closed = new AbortController();
  tunnel.on('error', () => {}).once('close', () => closed.abort());
  const closeTunnel = (): void => void tunnel.destroy();
  ledger.revocations.watch(tenant, ticket.jti, closed.signal).then(closeTunnel, closeTunnel);
  return tunnel;
}
