import type { EgressClient } from '../egress/egress-client.js';
import type { Step } from '../operation/step.js';
import type { Check } from '../request/check.js';
import type { ProcessSetup, Sandbox } from '../sandboxes/provider.js';
import type { FileToPack } from '../sandboxes/transfer.js';
import type { FileContent } from '../shared/fields.js';
import type { Json } from '../shared/json.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { Target } from '../shared/network/targets.js';
import type { CheckResult, StreamName } from '../shared/observation.js';
import type { Outcome } from '../shared/outcome.js';
import type { TrackedSecrets } from '../shared/secrets/known-secrets.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import type { Destination } from './define-action.js';

export interface ChannelContext {
  /** To be kept out of all that the channel reports. A result is flagged if any of them was masked. */
  known: TrackedSecrets;
  /** A name for this attempt that no other attempt has. */
  attempt: string;
  timeoutMs: number;
  /** How much of an output a result may quote. */
  previewBytes: number;
  /** The operation is cancelled: stop the work. */
  cancelled: AbortSignal;
  /** This worker is leaving: stop watching, and let the work go on. */
  interrupted: AbortSignal;
  /**
   * Call just before the irreversible step. It commits `note`, or throws if the step must not happen.
   * A null note starts work that leaves nothing behind, and one real note may follow it.
   */
  arm(note: Json): Promise<void>;
  /** Call just after the irreversible step has left, and before its answer is read. */
  sent(): Promise<void>;
  content(given: FileContent): Promise<FileToPack>;
  /** Gives the file for a path in the operation's spool. */
  spoolFile(path: string): Promise<string>;
  /** Absent for a probe, whose output is neither shown live nor saved. */
  output?: {
    uri(path: string): string;
    publish(stream: StreamName, offset: number, bytes: Buffer): Promise<void>;
  };
}

export interface SandboxContext extends ChannelContext {
  sandbox: Sandbox;
  by: EgressEvent['by'];
  /** How a process finds the network. */
  setup: ProcessSetup;
  /** For a channel that works with the stores, too. */
  step: Step;
  /** Absent for a probe. */
  check?(checks: Check[]): Promise<CheckResult[]>;
  /** Hands a process over, with its network. Absent where nothing may outlive the action. */
  leaveRunning?(resident: BackgroundProcess): Promise<void>;
}

/** For an action that the worker sends itself. */
export interface RemoteContext<Kind extends Target = Target> extends ChannelContext {
  destination: Destination<Kind>;
  egressClient: EgressClient;
  /** The same for every send of one action. */
  idempotencyKey: string;
  /** Set for a resend. Nothing may leave after `notAfter`, in milliseconds since the epoch. */
  resend?: { notAfter: number };
}

/** What can be learnt of an armed attempt: how it ended, or that it had no effect and can have none. */
export type Recovered = Outcome | 'never_sent';

/** One way of acting on the world. Its payload and its needs are in shared/actions. */
export interface Channel<Payload, Context> {
  perform(payload: Payload, context: Context): Promise<Outcome>;
  /** Looks or attaches, and never sends. Without it, an attempt whose worker died stays in doubt. */
  recover?(payload: Payload, note: Json, context: Context): Promise<Recovered>;
  /** Resolves once an armed attempt is confirmed stopped. For work that outlives its worker. */
  stop?(note: Json, sandbox: Sandbox): Promise<void>;
}
