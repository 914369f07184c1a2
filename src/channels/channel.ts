import type { EgressClient } from '../egress/egress-client.js';
import type { Budget } from '../request/environment.js';
import type { ProcessSetup, ProcessSpec } from '../sandboxes/process-spec.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { FileToPack } from '../sandboxes/transfer.js';
import type { CancelSignal } from '../shared/cancel-signal.js';
import type { FileContent } from '../shared/fields.js';
import type { Json } from '../shared/json.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { StreamName } from '../shared/observation.js';
import type { Outcome } from '../shared/outcome.js';
import type { TrackedSecrets } from '../shared/secrets/known-secrets.js';
import type { Requester } from '../shared/threads/offload.js';
import type { OfferedTools } from '../shared/tools.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import type { Destination } from './define-action.js';
import type { SessionSlot } from './mcp/warm-sessions.js';
import type { ServiceName, Services } from './services.js';

/** The code that carries out one action type. The type's declaration is in `<type>/action.ts`. */
export interface Channel<Payload, Context> {
  perform(payload: Payload, context: Context): Promise<Outcome>;
  /**
   * Finds out how an attempt ended after its worker died. It may query or attach, but must never send the
   * action. Without this method, or if it returns undefined, such an attempt stays in doubt.
   */
  recover?(payload: Payload, recoveryToken: Json, context: Context): Promise<Recovered | undefined>;
  /** For work that outlives its worker. Resolves once the work is confirmed stopped. */
  stop?(recoveryToken: Json, sandbox: Sandbox, signal?: CancelSignal): Promise<void>;
}

/** How an interrupted attempt ended, or `never_sent` if it had no effect and can have none. */
export type Recovered = Outcome | 'never_sent';

/** What every channel gets. */
export interface ChannelContext {
  /** The secrets to mask in everything that the channel reports. The result is flagged if any was masked. */
  known: TrackedSecrets;
  /** A unique name for this attempt, for use in process names and spool paths. */
  attempt: string;
  timeoutMs: number;
  /** How much of an output a result may quote. */
  previewBytes: number;
  /** Aborts when the operation is cancelled. The channel must then stop the work. */
  cancelled: AbortSignal;
  /**
   * Aborts when this worker shuts down. The channel must then stop watching the work, but leave it running.
   */
  interrupted: AbortSignal;
  /**
   * Call just before the irreversible step. Stores the token that `recover` and `stop` will get, or throws if
   * the step must not happen. Pass null for work that leaves nothing to recover; one more call, with a token,
   * may then follow.
   */
  arm(recoveryToken: Json): Promise<void>;
  /** Call just after the irreversible step was sent, and before reading its answer. */
  sent(): Promise<void>;
  /** The bytes of a file that the payload gives as text, as base64 or as an artifact's URI. */
  content(given: FileContent): Promise<FileToPack>;
  /** The local file for a path in the operation's spool, where output waits to be stored. */
  spoolFile(path: string): Promise<string>;
  /** Records the tools that a target offers now, which pins them or holds them back. */
  recordTools(target: string, offered: OfferedTools): Promise<void>;
  /** Undefined for a probe, whose output is neither shown live nor saved. */
  output: Output | undefined;
}

interface Output {
  /** The URI that a spooled output will have once it is stored. */
  uri(path: string): string;
  /** The URI that a report, such as a screenshot, will have once it is stored. */
  reportUri(path: string): string;
  /** Shows output to callers who follow the operation. */
  publish(stream: StreamName, offset: number, bytes: Buffer): Promise<void>;
}

/** For an action that the worker sends itself. */
export interface RemoteContext<Where extends Destination = Destination> extends ChannelContext {
  destination: Where;
  egressClient: EgressClient;
  /** Stays the same when the action is resent. */
  idempotencyKey: string;
  /** Set only for a resend. Nothing may be sent after `notAfter`, in milliseconds since the epoch. */
  resend: { notAfter: number } | undefined;
  /** Runs `work` with the place where this worker keeps the caller's session with an MCP target. */
  withMcpSession<T>(target: string, work: (slot: SessionSlot) => Promise<T>): Promise<T>;
}

export type ProcessToKeep = Omit<BackgroundProcess, 'report'>;

interface SandboxBasics extends ChannelContext {
  sandbox: Sandbox;
  /** Who is acting: the operation's own action, a probe, or the clone that fills the workspace. */
  by: EgressEvent['by'];
  /** The variables and files that a process needs to use the proxy. */
  setup: ProcessSetup;
  budget: Budget;
  /** Where on PATH a command finds the programs that are installed in the home. */
  homeTools: ProcessSpec['homeTools'];
  /** Whether a command may see and signal the environment's other commands, and they it. */
  sharesPids: boolean;
  /** The tenant whose share of the thread pool is used for CPU-heavy work. */
  requester: Requester;
  /** When the action started, if an earlier try of the `execute` step started it. */
  startedAtMs: number | undefined;
  /**
   * Keeps a process running after the action, with its network. `commands` are the command lines of its tree.
   * Undefined where nothing may outlive the action.
   */
  leaveRunning: ((process: ProcessToKeep, commands: string[]) => Promise<void>) | undefined;
  /** Once the operation is cancelled, the signal that its command gets before the kill, if any. */
  cancelSignal(): CancelSignal | undefined;
  /** Reports progress to callers who follow the operation. */
  progress(message: string): void;
  /** Stores a file as one of the operation's artifacts. */
  storeReport(path: string, content: Buffer): Promise<void>;
}

/** For an action that runs in a sandbox. A channel can use only the services that it names in `Used`. */
export type SandboxContext<Used extends ServiceName = never> = SandboxBasics & Pick<Services, Used>;

/** What the worker builds, which suits every sandboxed channel. */
export type FullSandboxContext = SandboxContext<ServiceName>;
