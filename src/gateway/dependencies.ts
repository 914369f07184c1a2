import type { Duplex } from 'node:stream';
import type { RepeatSettings } from '../request/repeats.js';
import type { TicketRequest } from '../request/request.js';
import type { ApprovalListing } from '../shared/approval.js';
import type { LoginBegun, LoginDone } from '../shared/network/authorization.js';
import type { HttpTarget } from '../shared/network/targets.js';
import type { Quotas } from '../shared/placement.js';
import type { CapabilityListing } from '../shared/record.js';
import type { Prices } from '../shared/report.js';
import type { TicketClaims } from '../shared/ticket.js';
import type { OfferedTools } from '../shared/tools.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Signer } from '../stores/audit/signer.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Secrets } from '../stores/secrets.js';
import type { LoginOwner } from '../stores/target-logins.js';
import type { Engine } from './engine.js';

/** Logs in to targets by OAuth. Only the egress code may reach their servers. */
interface LoginService {
  begin(owner: LoginOwner, asked: { redirectUri: string; scope?: string }): Promise<LoginBegun>;
  finish(owner: LoginOwner, given: { pending: string; response: string }): Promise<LoginDone>;
  logout(owner: LoginOwner): Promise<{ revoked: boolean }>;
}

/** The stores, services and settings that `createGateway` needs. */
export interface GatewayDependencies {
  ledger: Ledger;
  artifacts: Artifacts;
  secrets: Pick<Secrets, 'set' | 'remove' | 'list' | 'sealLogin' | 'derive'>;
  engine: Engine;
  capabilities: CapabilityListing[];
  /** The targets and capabilities of writ.yaml. */
  settings: RepeatSettings;
  readOpenApi(target: HttpTarget): Promise<OfferedTools>;
  signer: Signer;
  quotas: Quotas;
  installationId: string;
  /** The origin at which people reach the gateway: `gateway.url`, or else the address that it listens on. */
  url: string;
  /** The `iss` claim of the tickets that Writ issues, and the `aud` claim that every ticket must have. */
  ticketNames: { issuer: string; audience: string };
  approvals: { expireAfterMs: number; denyForMs: number; ownerApprovesOwn: boolean };
  issueTicket(
    request: TicketRequest,
    isSameCall?: boolean,
  ): Promise<{ ticket: string } | { approval: ApprovalListing }>;
  /** Verifies a ticket's signature, and returns its claims. */
  authenticateTicket(ticket: unknown): Promise<TicketClaims>;
  loginFlow(): Promise<LoginService>;
  /** A workflow's page in the Temporal UI. Undefined if the UI's address is not known. */
  workflowUrlOf(workflowId: string): string | undefined;
  profileTtlMs: number;
  prices: Prices;
  metricsToken?: string;
  /** Replaces this gateway's ticket signing key if the key has been retired. */
  renewTicketKey(): Promise<unknown>;
  /** Makes sure that deleted rows cannot be recovered from the local database files. */
  scrubFiles(): Promise<void>;
  openTunnel(operation: Operation): Promise<Duplex>;
  /** Throws when the host has too little free disk for more data. */
  assertRoom(): void;
  /** Throws unless a file can be written to the artifact store. */
  probeArtifactStore(): Promise<void>;
  /** The response body of /healthz. */
  health: object;
  reportError(error: unknown): void;
}
