import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { MeteredConnection } from '../../egress/egress-client.js';
import { WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';

export const isLoopback = ({ remoteAddress }: Socket): boolean =>
  remoteAddress !== undefined && /^(127\.|::1$)/.test(remoteAddress);

/**
 * Counts received bytes, and drops the connection during an oversized row, because clients buffer each row whole.
 * Returns a function to call for each row that arrives.
 */
export function meter(stream: Duplex, { count }: MeteredConnection): () => void {
  let sinceRow = 0;
  const dropConnection = (error: Error): void => void stream.destroy(error);
  stream.on('data', ({ length }: Buffer) => {
    sinceRow += length;
    count('receivedBytes', length).catch(dropConnection);
    if (sinceRow > limits.messageBytes)
      dropConnection(
        new WritError(
          'output_limit',
          `A row is larger than ${formatBytes(limits.messageBytes)}. Select less of it.`,
        ),
      );
  });
  return () => {
    sinceRow = 0;
  };
}
