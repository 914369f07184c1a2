import type { RegistryName } from './targets.js';

/** docs/network.md explains each reason. */
export type BlockReason =
  | 'not_allowed'
  | 'read_only'
  | 'private_address'
  | 'forbidden_address'
  | 'name_mismatch'
  | 'budget_exceeded'
  | 'request_limit'
  | 'revoked'
  | 'write_in_doubt'
  | 'only_capabilities'
  | 'login_required'
  | 'not_signable'
  | 'content_withheld'
  | 'package_denied'
  | 'package_too_new'
  | 'install_script'
  | 'hash_mismatch';

export interface FetchedPackage {
  registry: RegistryName;
  name: string;
  version: string;
  file: string;
  /** Hex digests of the bytes that were served, by Node's name for the algorithm. */
  hashes: Record<string, string>;
  cached: boolean;
  /** For a .deb, its distribution: `debian` or `ubuntu`. */
  vendor?: string;
  architecture?: string;
}

/** One request through the proxy, one connection that it did not inspect, or one DNS look-up that it blocked. */
export interface EgressEvent {
  at: string;
  by: 'workspace' | 'action' | 'probe';
  method: string;
  host: string;
  /** The URL without its query, which often carries a token. */
  url: string;
  /** The target or registry that the request was for. */
  target?: string;
  /** The narrowest simple rule that would allow the request. Absent when no rule can. */
  rule?: string;
  /** Set once the request is allowed as a write. A connection that was not inspected counts as a write. */
  writes?: true;
  status?: number;
  /** Set for a write from a sandbox that got no clear answer. */
  answerLost?: true;
  /** The address that the proxy connected to. */
  address?: string;
  sentBytes: number;
  receivedBytes: number;
  /** Absent while the request is open, and when the worker died before it ended. */
  durationMs?: number;
  blocked?: BlockReason;
  /** Why the request was blocked, or why it failed. */
  detail?: string;
  /** Set when a secret in the answer was masked. */
  redacted?: true;
  package?: FetchedPackage;
  warnings?: string[];
}

/** Requests to one host that the proxy refused, as an Observation shows them. */
export interface Block {
  host: string;
  reason: BlockReason;
  /** The rule that would allow the request. */
  allow?: string;
  detail?: string;
  count: number;
}
