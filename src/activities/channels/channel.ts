import type { FileContent } from '../../shared/fields.js';
import type { Json } from '../../shared/json.js';
import type { StreamName } from '../../shared/observation.js';
import type { Outcome } from '../../shared/outcome.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import type { ProcessSetup, Sandbox } from '../sandboxes/provider.js';
import type { FileToPack } from '../sandboxes/transfer.js';

export interface ChannelContext {
  sandbox: Sandbox;
  /** How a process finds the network. */
  setup: ProcessSetup;
  /** To be kept out of all that the channel reports. */
  known: KnownSecrets;
  /** A name for this attempt that no other attempt has. */
  attempt: string;
  timeoutMs: number;
  /** How much of an output a result may quote. */
  previewBytes: number;
  /** The operation is cancelled: stop the work. */
  cancelled: AbortSignal;
  /** This worker is leaving: stop watching, and let the work go on. */
  interrupted: AbortSignal;
  /** Call just before the irreversible step. It commits `note`, or throws if the step must not happen. */
  arm(note: Json): Promise<void>;
  content(given: FileContent): Promise<FileToPack>;
  /** Absent for a probe, whose output is neither shown live nor saved. */
  output?: {
    uri(stream: StreamName): string;
    publish(stream: StreamName, offset: number, bytes: Buffer): Promise<void>;
  };
}

/** One way of acting on the world. Its payload and its needs are in shared/actions. */
export interface Channel<Payload> {
  perform(payload: Payload, context: ChannelContext): Promise<Outcome>;
  /** Finds out how an armed attempt ended. It looks or attaches, and never sends. */
  recover(payload: Payload, note: Json, context: ChannelContext): Promise<Outcome | 'never_sent'>;
  /** Resolves once an armed attempt is confirmed stopped. Works from a new worker. */
  stop(payload: Payload, note: Json, context: Pick<ChannelContext, 'sandbox'>): Promise<void>;
}
