import type { Network } from '../../egress/networks.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { Outcome } from '../../shared/outcome.js';
import type { ChannelContext } from '../channel.js';
import type { TargetDestination } from '../define-action.js';

/** Where a call was sent. It is part of the call's recovery token. */
export type ServerAddress = { provider: string; sandboxId: string; workerId: string };

/** For a call to a stdio target, whose server has a sandbox that belongs to no operation. */
export interface ServerContext extends ChannelContext {
  destination: TargetDestination<TargetOf<'stdio'>>;
  /** No other attempt of any operation has this id. */
  callId: string;
  /** Whether this sends again a write that a lookup has shown to have had no effect. */
  isResend: boolean;
  /** A hash that changes when writ.yaml gives the server another command or network. */
  settingsHash: string;
  /** How long the server may take to start. A probe's own time limit can be too short for an install. */
  startTimeoutMs: number;
  /** Reports progress to callers who follow the operation. */
  progress(message: string): void;
  /** Runs `work` when the server's sandbox is ready, and no other call is using it. */
  useSandbox(work: (sandbox: Sandbox, address: ServerAddress) => Promise<Outcome>): Promise<Outcome>;
  /** The sandbox that an earlier worker sent a call to. */
  sandboxAt(address: ServerAddress): Promise<Sandbox>;
  /** Gives the named process the target's `allow`, until the caller closes it. Without `writes`, it may only read. */
  openNetwork(sandbox: Sandbox, processName: string, writes: boolean): Promise<Network>;
  /** Like `openNetwork`, for a write that is already running. If that fails, its answer is still collected. */
  reopenNetwork(sandbox: Sandbox, processName: string): Promise<Network>;
}
