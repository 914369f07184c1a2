import type { Readable } from 'node:stream';
import type { Network } from '../egress/networks.js';
import type { Traffic } from '../egress/traffic.js';
import type { EnvironmentContext, StoppingDependencies } from '../environments/dependencies.js';
import type { MemoryImage } from '../environments/memory/image.js';
import type { OpenProfile } from '../environments/profile.js';
import type { Check } from '../request/check.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { Failure } from '../shared/errors.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Offsets } from '../stores/ledger/operations/live-output.js';
import type { BackgroundProcess } from '../stores/ledger/operations/operation.js';
import type { CarriedProcess } from './environment/action.js';

/** The parts of a SandboxContext that a channel must ask for by name. They are implemented in operation/services/. */
export interface Services {
  sessions: SessionServices;
  browser: BrowserServices;
  background: BackgroundServices;
  lifecycle: LifecycleServices;
}

export type ServiceName = keyof Services;

/** For a channel whose process serves one action after another, such as an interpreter. */
export interface SessionServices {
  /** Runs `work` when no other call is using the process whose name starts with `prefix`. A cancel ends the wait. */
  takeTurn<T>(prefix: string, work: () => Promise<T>): Promise<T>;
  /** Equal for calls that have the same identity and the same network rules, and so may share a process. */
  rightsFingerprint(): string;
  /** Gives the named process this action's network, until the caller closes it. */
  openNetwork(processName: string): Promise<Network>;
  /**
   * Like `openNetwork`, for a call that is already running. If no network can be opened, this continues
   * without one, so that the call's result is still collected.
   */
  reopenNetwork(processName: string): Promise<Network>;
  /** The trusted certificates and the request's variables, with no proxy settings. */
  setupWithoutNetwork(): Promise<ProcessSetup>;
}

export interface BrowserServices {
  /** `browser.program` from writ.yaml. */
  program: string | undefined;
  /** The user whom the operation acts for, if any. Two users never share a browser. */
  user: string | undefined;
  createSidecar(sidecar: Sandbox, signal: AbortSignal): Promise<void>;
  /**
   * Opens the request's browser profile (its saved logins), if any. `writer` is the id of the sandbox that
   * may save the profile. Without `writer`, the profile is read-only.
   */
  openProfile(writer: string | undefined): Promise<OpenProfile | undefined>;
  openNetwork(sidecar: Sandbox, traffic: Traffic): Promise<Network>;
  /** Whether an allowed target at this origin lists the secret under `logins`. */
  mayLogIn(origin: string, secretName: string): boolean;
  /** A secret's value, which is masked in all output from then on. */
  revealSecret(name: string): Promise<string>;
  /** Masks secrets without flagging the result, for text that is only compared with the proxy's events. */
  maskAsProxyDoes(text: string): string;
  /** Whether the proxy has recorded a write since the action started. */
  hasSentWrite(): Promise<boolean>;
}

/** For the background process that a `process` action names. */
export interface BackgroundServices {
  /** The process's current ledger record, and the offsets at which this operation's read begins. */
  lookUp(): Promise<{ process: BackgroundProcess; unreadFrom: Offsets }>;
  /** The secrets of the operation that started the process. */
  secretsToMask(): Promise<KnownSecrets>;
  /** Runs `work` when no other operation is reading the process's output. */
  takeTurn<T>(work: () => Promise<T>): Promise<T>;
  recordRead(from: Offsets, to: Offsets): Promise<void>;
  openSavedOutput(uri: string, start: number): Promise<Readable>;
}

/** For the channels that create, save and stop environments and templates. */
export interface LifecycleServices extends EnvironmentContext, StoppingDependencies {
  /**
   * Runs an environment's readiness checks. Returns the failure, or undefined when every check has passed.
   */
  checkReadiness(checks: Check[]): Promise<Failure | undefined>;
  /** Resolves once this operation's background processes are confirmed gone and their output is saved. */
  awaitBackgroundEnd(): Promise<void>;
  /** Lets the processes of a sandbox that was restored from this image run on, under the operation's ticket. */
  continueProcesses(image: MemoryImage): Promise<void>;
  listCarriedProcesses(): Promise<CarriedProcess[]>;
  /** Resolves once the environment's running commands have its current network rules. */
  refreshRunningNetworks(): Promise<void>;
}
