import type { RequestDraft, RequestFields, RequestType } from '../request/drafts.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation, StreamName } from '../shared/observation.js';
import type { ApprovalRequired } from './approvals.js';
import { WritClient } from './client.js';
import { followOutput, type OutputSink } from './follow-output.js';
import type { ObservationOf } from './results.js';

export interface ExecuteOptions {
  /** Cancels the operation. The call then gives its true end, which is `cancelled` unless it had ended already. */
  signal?: AbortSignal;
  /** Gets all of the output, as it comes. */
  onOutput?(text: string, stream: StreamName): unknown;
  /** With this, the call waits for an approval. Without it, it is `rejected`, with `error.approvalId`. */
  onApproval?(pending: ApprovalRequired['pending']): unknown;
  /** A W3C trace context, under which the operation's spans go. */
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

export function textSink(onOutput: NonNullable<ExecuteOptions['onOutput']>): OutputSink {
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  return {
    async write(stream, bytes) {
      await onOutput(decoders[stream].decode(bytes, { stream: true }), stream);
    },
  };
}

/** One request, from ticket to Observation. Every retry is under the same operationId. */
export async function execute(
  { connection }: WritClient,
  draft: JsonObject,
  { signal, onOutput, onApproval, traceparent }: ExecuteOptions,
): Promise<Observation> {
  signal?.throwIfAborted();
  const client = new WritClient({ ...connection, traceparent: traceparent ?? connection.traceparent });
  const request = client.complete(draft);
  const { operationId } = request;
  let giveUp: (error: unknown) => void = () => {};
  const cancelFailed = new Promise<never>((_, reject) => {
    giveUp = reject;
  });
  // An id that is not known yet stays cancelled, should its request arrive.
  const cancel = (): void =>
    void client.cancel(operationId, '0').catch((error) => hasCode(error, 'not_found') || giveUp(error));

  /** Once a callback of the caller's has failed, nobody would be left to stop the work. */
  const orCancel = async (callback: () => unknown): Promise<void> => {
    try {
      await callback();
    } catch (error) {
      await client.cancel(operationId).catch(() => {});
      throw error;
    }
  };

  const see = async (): Promise<Observation> => {
    // An abort that came before the question has not withdrawn it.
    const whenAsked =
      onApproval &&
      (({ pending }: ApprovalRequired) => (signal?.aborted ? cancel() : orCancel(() => onApproval(pending))));
    const first = await client.submit(request, onOutput ? '0' : '30s', whenAsked);
    if (onOutput && first.status !== 'rejected') {
      const sink = textSink((text, stream) => orCancel(() => onOutput(text, stream)));
      return followOutput(client, operationId, sink);
    }
    return first.status === 'running' ? client.wait(operationId) : first;
  };
  signal?.addEventListener('abort', cancel);
  try {
    return await Promise.race([see(), cancelFailed]);
  } catch (error) {
    throw error instanceof Error ? Object.assign(error, { operationId }) : error;
  } finally {
    signal?.removeEventListener('abort', cancel);
  }
}

/** For a step whose failure is an error to its caller. */
export function resultOf<Result>({
  error,
  result,
  operationId,
}: Pick<Observation, 'error' | 'operationId'> & { result?: Result }): Result {
  if (!error) return result as Result;
  throw Object.assign(new WritError(error.code, error.message, error), { operationId });
}
