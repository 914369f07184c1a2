import type { RequestDraft, RequestFields, RequestType } from '../request/drafts.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation, StreamName } from '../shared/observation.js';
import type { ApprovalRequired } from './approvals.js';
import { WritClient } from './client.js';
import { followOutput, type OutputSink } from './follow-output.js';
import type { ObservationOf } from './results.js';

export interface ExecuteOptions {
  /**
   * A signal that cancels the operation. The call still returns the final Observation, whose status is
   * `cancelled` unless the operation had already ended. By default, the call cannot be cancelled.
   */
  signal?: AbortSignal;
  /**
   * A callback that receives all output as it is produced. By default, output is only returned in the result.
   */
  onOutput?(text: string, stream: StreamName): unknown;
  /**
   * A callback that is told of a pending approval, after which the call waits for the decision. By default, a
   * request that needs an approval is `rejected`, with `error.approvalId` set.
   */
  onApproval?(pending: ApprovalRequired['pending']): unknown;
  /** The W3C trace context that becomes the parent of the operation's spans. Defaults to the connection's. */
  traceparent?: string;
}

export interface ActionOptions extends ExecuteOptions, Omit<RequestFields, 'environment'> {}

/** The part of `Writ` that an environment uses. */
export interface Executor {
  readonly api: WritClient;
  execute<Type extends RequestType>(
    request: RequestDraft<Type>,
    options?: ExecuteOptions,
  ): Promise<ObservationOf<Type>>;
  readArtifact(uri: string): Promise<Uint8Array>;
}

/** An `OutputSink` that decodes each stream as UTF-8, and passes the text to `onOutput`. */
export function textSink(onOutput: NonNullable<ExecuteOptions['onOutput']>): OutputSink {
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  return {
    async write(stream, bytes) {
      await onOutput(decoders[stream].decode(bytes, { stream: true }), stream);
    },
  };
}

/** Gets a ticket, submits the request and waits for its Observation. Every retry uses the same operationId. */
export async function execute(
  { connection }: WritClient,
  draft: JsonObject,
  { signal, onOutput, onApproval, traceparent }: ExecuteOptions,
): Promise<Observation> {
  signal?.throwIfAborted();
  const client = new WritClient({ ...connection, traceparent: traceparent ?? connection.traceparent });
  const request = client.complete(draft);
  const { operationId } = request;
  let rejectCall: (error: unknown) => void = () => {};
  const cancelFailed = new Promise<never>((_, reject) => {
    rejectCall = reject;
  });
  // Ignore `not_found`: the gateway remembers the cancel and applies it if the request arrives later.
  const cancel = (): void =>
    void client.cancel(operationId, '0').catch((error) => hasCode(error, 'not_found') || rejectCall(error));

  /** Runs a user's callback. If it throws, cancels the operation, which would otherwise run on unattended. */
  const orCancel = async (callback: () => unknown): Promise<void> => {
    try {
      await callback();
    } catch (error) {
      await client.cancel(operationId).catch(() => {});
      throw error;
    }
  };

  const submitAndWait = async (): Promise<Observation> => {
    // If the signal aborted before the approval was created, cancel again to withdraw the approval.
    const onApprovalRequired =
      onApproval &&
      (({ pending }: ApprovalRequired) => (signal?.aborted ? cancel() : orCancel(() => onApproval(pending))));
    const first = await client.submit(request, onOutput ? '0' : '30s', onApprovalRequired);
    if (onOutput && first.status !== 'rejected') {
      const sink = textSink((text, stream) => orCancel(() => onOutput(text, stream)));
      return followOutput(client, operationId, sink);
    }
    return first.status === 'running' ? client.wait(operationId) : first;
  };
  signal?.addEventListener('abort', cancel);
  try {
    return await Promise.race([submitAndWait(), cancelFailed]);
  } catch (error) {
    throw error instanceof Error ? Object.assign(error, { operationId }) : error;
  } finally {
    signal?.removeEventListener('abort', cancel);
  }
}

/** Returns an Observation's result, or throws its error as a WritError. */
export function resultOf<Result>({
  error,
  result,
  operationId,
}: Pick<Observation, 'error' | 'operationId'> & { result?: Result }): Result {
  if (!error) return result as Result;
  throw Object.assign(new WritError(error.code, error.message, error), { operationId });
}
