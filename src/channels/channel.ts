import type { EgressClient } from '../egress/egress-client.js';
import type { Budget } from '../request/environment.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { FileToPack } from '../sandboxes/transfer.js';
import type { FileContent } from '../shared/fields.js';
import type { Json } from '../shared/json.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { StreamName } from '../shared/observation.js';
import type { Outcome } from '../shared/outcome.js';
import type { TrackedSecrets } from '../shared/secrets/known-secrets.js';
import type { Requester } from '../shared/threads/offload.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import type { Destination } from './define-action.js';
import type { ServiceName, Services } from './services.js';

/** The code that carries out one action type. The type's declaration is in `<type>/action.ts`. */
export interface Channel<Payload, Context> {
  perform(payload: Payload, context: Context): Promise<Outcome>;
  /**
   * Finds out what became of an attempt whose worker died. It may look or attach, and never sends.
   * Without this method, such an attempt stays in doubt.
   */
  recover?(payload: Payload, recoveryToken: Json, context: Context): Promise<Recovered>;
  /** For work that outlives its worker. Resolves once the work is confirmed stopped. */
  stop?(recoveryToken: Json, sandbox: Sandbox): Promise<void>;
}

/** How an interrupted attempt ended, or `never_sent` if it had no effect and can have none. */
export type Recovered = Outcome | 'never_sent';

/** What every channel gets. */
export interface ChannelContext {
  /** The secrets to mask in all that the channel reports. The result is flagged if any was masked. */
  known: TrackedSecrets;
  /** A name that no other attempt has. */
  attempt: string;
  timeoutMs: number;
  /** How much of an output a result may quote. */
  previewBytes: number;
  /** The operation is cancelled: stop the work. */
  cancelled: AbortSignal;
  /** This worker is shutting down: stop watching, and let the work go on. */
  interrupted: AbortSignal;
  /**
   * Call just before the irreversible step. Commits the token that `recover` and `stop` will get, or throws if
   * the step must not happen. A null token starts work that leaves nothing behind, and one real token may follow.
   */
  arm(recoveryToken: Json): Promise<void>;
  /** Call just after the irreversible step has left, and before its answer is read. */
  sent(): Promise<void>;
  /** The bytes of a file that the payload gives as text, as base64 or as an artifact's URI. */
  content(given: FileContent): Promise<FileToPack>;
  /** The local file for a path in the operation's spool, where output waits to be stored. */
  spoolFile(path: string): Promise<string>;
  /** Undefined for a probe, whose output is neither shown live nor saved. */
  output: Output | undefined;
}

interface Output {
  /** The URI that a spooled output will have once it is stored. */
  uri(path: string): string;
  /** The same for a report, such as a screenshot. */
  reportUri(path: string): string;
  /** Shows output to callers who follow the operation. */
  publish(stream: StreamName, offset: number, bytes: Buffer): Promise<void>;
}

/** For an action that the worker sends itself. */
export interface RemoteContext<Where extends Destination = Destination> extends ChannelContext {
  destination: Where;
  egressClient: EgressClient;
  /** The same for every send of one action. */
  idempotencyKey: string;
  /** Set only for a resend. Nothing may leave after `notAfter`, in milliseconds since the epoch. */
  resend: { notAfter: number } | undefined;
}

export type ProcessToKeep = Omit<BackgroundProcess, 'report'>;

interface SandboxBasics extends ChannelContext {
  sandbox: Sandbox;
  /** Whether this is the operation's own action, a probe, or the filling of its workspace. */
  by: EgressEvent['by'];
  /** The variables and files by which a process finds the network. */
  setup: ProcessSetup;
  budget: Budget;
  /** Whose share of the worker's threads slow work uses. */
  requester: Requester;
  /** When the operation's action started, if that was before this run of the step. */
  startedAtMs: number | undefined;
  /**
   * Keeps a process running after the action, with its network. `commands` are the command lines of its tree.
   * Undefined where nothing may outlive the action.
   */
  leaveRunning: ((process: ProcessToKeep, commands: string[]) => Promise<void>) | undefined;
  /** Tells callers who follow the operation what the action is doing. */
  progress(message: string): void;
  /** Stores a file as one of the operation's artifacts. */
  storeReport(path: string, content: Buffer): Promise<void>;
}

/** For an action that runs in a sandbox. A channel can use only the services that it names in `Used`. */
export type SandboxContext<Used extends ServiceName = never> = SandboxBasics & Pick<Services, Used>;

/** What the worker builds, which suits every sandboxed channel. */
export type FullSandboxContext = SandboxContext<ServiceName>;
