import type { Duplex } from 'node:stream';
import type { Context } from 'hono';
import type { CapabilityListing, Identity } from '../shared/record.js';
import type { CapabilityCall, ExecutionRequest } from '../shared/request.js';
import type { TicketClaims } from '../shared/ticket.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operation.js';
import type { Caller } from '../stores/ledger/tokens.js';
import type { Secrets } from '../stores/secrets.js';
import type { Engine } from './engine.js';

export interface GatewayDependencies {
  ledger: Ledger;
  artifacts: Artifacts;
  secrets: Pick<Secrets, 'set' | 'remove' | 'list'>;
  engine: Engine;
  capabilities: CapabilityListing[];
  issueTicket(order: {
    sent: object;
    request: ExecutionRequest | CapabilityCall;
    identity: Identity;
    ttlSeconds: number;
  }): Promise<string>;
  authenticateTicket(ticket: unknown): Promise<TicketClaims>;
  openTunnel(operation: Operation): Promise<Duplex>;
  /** Throws when the host is too short of disk to take more. */
  assertRoom(): void;
  /** What /healthz says of this process. */
  health: object;
  reportError(error: unknown): void;
}

export type Api = {
  Variables: { caller: Caller & { tokenId: string } };
  /** Set for a CONNECT. It takes the far end. */
  Bindings: { join?(far: Duplex): void };
};
export type ApiContext = Context<Api>;
