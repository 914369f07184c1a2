import type { AuditLine, ChainEnd } from '../shared/audit.js';
import type { ConsoleLink } from '../shared/console-links.js';
import type { Envelope } from '../shared/dsse.js';
import type { LoginBegun, LoginDone } from '../shared/network/authorization.js';
import type { HostListing } from '../shared/placement.js';
import type { ProfileListing } from '../shared/profile.js';
import type { TokenListing } from '../shared/record.js';
import type { Report } from '../shared/report.js';
import type { ExportPart } from '../shared/tenant-data.js';
import { type Call, type Connection, sendForJson } from './transport.js';

export interface PublicKeys {
  issuer: string;
  audience: string;
  /** The public keys that sign tickets, as a JWKS. */
  keys: { kid: string; retiredAt?: string }[];
  /** The public keys that sign the audit log and receipts, in PEM, oldest first. */
  auditKeys: string;
}

const profilePath = (name: string): string => `/v1/profiles/${encodeURIComponent(name)}`;
const loginPath = (target: string): string => `/v1/logins/${encodeURIComponent(target)}`;

/** The part of the HTTP API that is for operators and auditors. */
export class Administration {
  constructor(private readonly connection: Connection) {}

  /** Creates a link that logs in to the console once: as this client, or as a new approver of that name. */
  createConsoleLink(approver?: string): Promise<ConsoleLink> {
    return this.#json('/v1/console/links', { method: 'POST', json: { approver } });
  }

  async listTokens(): Promise<TokenListing[]> {
    return (await this.#json<{ tokens: TokenListing[] }>('/v1/tokens')).tokens;
  }

  async revokeToken(tokenId: string): Promise<void> {
    await this.#json(`/v1/tokens/${encodeURIComponent(tokenId)}`, { method: 'DELETE' });
  }

  async listProfiles(): Promise<ProfileListing[]> {
    return (await this.#json<{ profiles: ProfileListing[] }>('/v1/profiles')).profiles;
  }

  /** Stores a browser profile. `state` is a Playwright storage state. */
  async importProfile(
    name: string,
    state: object,
    query: { user?: string; ttl?: string } = {},
  ): Promise<void> {
    await this.#json(profilePath(name), { method: 'PUT', query, json: state });
  }

  async revokeProfile(name: string, user?: string): Promise<void> {
    await this.#json(`${profilePath(name)}/revoke`, { method: 'POST', query: { user } });
  }

  async removeProfile(name: string, user?: string): Promise<void> {
    await this.#json(profilePath(name), { method: 'DELETE', query: { user } });
  }

  /** Starts an OAuth login to a target. A person opens the returned `url`, and is then sent to `redirectUri`. */
  beginLogin(
    target: string,
    json: { redirectUri: string; scope?: string },
    user?: string,
  ): Promise<LoginBegun> {
    return this.#json(loginPath(target), { method: 'POST', query: { user }, json });
  }

  /** Finishes a login. `pending` is from `beginLogin`, and `response` is the query of the browser's redirect. */
  finishLogin(
    target: string,
    json: { pending: string; response: string },
    user?: string,
  ): Promise<LoginDone> {
    return this.#json(loginPath(target), { method: 'PUT', query: { user }, json });
  }

  /** Removes a login. `revoked` says whether its server has also revoked the tokens. */
  removeLogin(target: string, user?: string): Promise<{ revoked: boolean }> {
    return this.#json(loginPath(target), { method: 'DELETE', query: { user } });
  }

  report(query: Call['query'] = {}): Promise<Report> {
    return this.#json('/v1/report', { query });
  }

  keys(): Promise<PublicKeys> {
    return this.#json('/v1/keys');
  }

  rotateKey(options: { key?: 'ticket' | 'audit'; revoke?: boolean } = {}): Promise<PublicKeys> {
    return this.#json('/v1/keys/rotate', {
      method: 'POST',
      json: options,
      idempotencyKey: crypto.randomUUID(),
    });
  }

  auditLines(operationId?: string): AsyncGenerator<AuditLine> {
    return this.#pages('/v1/audit', { operationId });
  }

  /** The audit log's latest position, with its last signed checkpoint, if any. */
  auditHead(): Promise<ChainEnd & { tenant: string; checkpoint?: Envelope }> {
    return this.#json('/v1/audit/head');
  }

  checkpoint(): Promise<Envelope> {
    return this.#json('/v1/audit/checkpoint', { method: 'POST' });
  }

  async listHosts(): Promise<HostListing[]> {
    return (await this.#json<{ hosts: HostListing[] }>('/v1/hosts')).hosts;
  }

  changeHost(nameOrId: string, change: 'drain' | 'resume' | 'forget'): Promise<HostListing> {
    return this.#json(`/v1/hosts/${encodeURIComponent(nameOrId)}/${change}`, { method: 'POST' });
  }

  exportPart<Item>(part: ExportPart): AsyncGenerator<Item> {
    return this.#pages(`/v1/export/${part}`);
  }

  /**
   * Deletes all of a tenant's data, and returns the signed list of what was deleted. The connection must name
   * the tenant.
   */
  async purge(onProgress?: (message: string) => void): Promise<Envelope> {
    type Answer = { progress: string } | { list: Envelope };
    await this.#json('/v1/purge', { method: 'POST' });
    for (;;) {
      const answer = await this.#json<Answer>('/v1/purge', { query: { wait: '2s' } });
      if ('list' in answer) return answer.list;
      onProgress?.(answer.progress);
    }
  }

  async *#pages<Item>(path: string, query: Call['query'] = {}): AsyncGenerator<Item> {
    let after: string | number | undefined;
    do {
      const page: { items: Item[]; next?: typeof after } = await this.#json(path, {
        query: { ...query, after },
      });
      yield* page.items;
      after = page.next;
    } while (after !== undefined);
  }

  #json<T>(path: string, call?: Call): Promise<T> {
    return sendForJson(this.connection, path, call);
  }
}
