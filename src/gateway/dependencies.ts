import type { Duplex } from 'node:stream';
import type { TicketOrder } from '../request/request.js';
import type { ApprovalListing } from '../shared/approval.js';
import type { Quotas } from '../shared/placement.js';
import type { CapabilityListing } from '../shared/record.js';
import type { Prices } from '../shared/report.js';
import type { TicketClaims } from '../shared/ticket.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Signer } from '../stores/audit/signer.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Secrets } from '../stores/secrets.js';
import type { Engine } from './engine.js';

export interface GatewayDependencies {
  ledger: Ledger;
  artifacts: Artifacts;
  secrets: Pick<Secrets, 'set' | 'remove' | 'list' | 'sealLogin' | 'derive'>;
  engine: Engine;
  capabilities: CapabilityListing[];
  signer: Signer;
  quotas: Quotas;
  installationId: string;
  /** The `iss` of Writ's own tickets, and the `aud` of all. */
  ticketNames: { issuer: string; audience: string };
  approvals: { expireAfterMs: number; ownerApprovesOwn: boolean };
  issueTicket(order: TicketOrder): Promise<{ ticket: string } | { approval: ApprovalListing }>;
  authenticateTicket(ticket: unknown): Promise<TicketClaims>;
  profileTtlMs: number;
  prices: Prices;
  metricsToken?: string;
  /** Has this gateway replace its ticket key, if that was retired. */
  renewTicketKey(): Promise<unknown>;
  /** Leaves nothing that was deleted readable in this home's databases. */
  scrubFiles(): Promise<void>;
  openTunnel(operation: Operation): Promise<Duplex>;
  /** Throws when the host is too short of disk to take more. */
  assertRoom(): void;
  /** Throws unless the artifact store takes a file. */
  probeArtifactStore(): Promise<void>;
  /** What /healthz says of this process. */
  health: object;
  reportError(error: unknown): void;
}
