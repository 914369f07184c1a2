import type { EnvironmentView, TemplateView, VolumeView } from '../request/persistent-environment.js';
import { parseArtifactUri } from '../shared/artifact.js';
import type { Envelope } from '../shared/dsse.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { type Observation, rejection, type StreamName } from '../shared/observation.js';
import { peekClaim } from '../shared/peek-claim.js';
import type {
  CapabilityListing,
  OperationListing,
  OperationRecord,
  OutputPage,
  Role,
} from '../shared/record.js';
import type { Ruling } from '../shared/resolution.js';
import type { SecretListing } from '../shared/secrets/template.js';
import type { SweepReport } from '../shared/temporal-names.js';
import { Administration } from './administration.js';
import { ApprovalRequired, Approvals } from './approvals.js';
import { type Call, type Connection, send, sendForJson, unreachable } from './transport.js';

const operationPath = (id: string, rest = ''): string => `/v1/operations/${encodeURIComponent(id)}${rest}`;
const secretPath = (name: string): string => `/v1/secrets/${encodeURIComponent(name)}`;

export interface Download {
  /** Octal permissions. */
  mode: string;
  mime: string;
  /** From the offset on. */
  bytes: number;
  content: AsyncIterable<Uint8Array>;
}

/** The HTTP API, over fetch alone. */
export class WritClient {
  readonly approvals: Approvals;
  readonly admin: Administration;

  constructor(readonly connection: Connection) {
    this.approvals = new Approvals(connection);
    this.admin = new Administration(connection);
  }

  /**
   * Gives a request an operationId if it has none, and says so. Admission fills in the rest, so one file has
   * one fingerprint however it is sent.
   */
  complete(draft: JsonObject): JsonObject & { operationId: string } {
    if (draft.operationId !== undefined && draft.operationId !== null)
      return { ...draft, operationId: String(draft.operationId) };
    const operationId = peekClaim(draft.authorizationTicket, 'operationId') ?? crypto.randomUUID();
    return { ...draft, operationId, operationIdGenerated: true };
  }

  /**
   * For a request that is complete. Where it needs an approval, this throws `approval_required`; or, given
   * `onApproval`, tells that and waits for the decision.
   */
  async issueTicket(
    request: JsonObject,
    ttl?: string,
    onApproval?: (needed: ApprovalRequired) => unknown,
  ): Promise<string> {
    for (;;) {
      const answer = await this.#json<{ ticket: string } | ApprovalRequired['pending']>('/v1/tickets', {
        method: 'POST',
        query: { ttl },
        json: request,
      });
      if ('ticket' in answer) return answer.ticket;
      const needed = new ApprovalRequired(answer, String(request.operationId));
      if (!onApproval) throw needed;
      await onApproval(needed);
      await this.approvals.awaitGrant(answer.approvalId);
    }
  }

  /** Takes a ticket, or its id. */
  revokeTicket(ticket: string): Promise<{ ticketId: string; cancelled: string[] }> {
    const json = ticket.includes('.') ? { ticket } : { ticketId: ticket };
    return this.#json('/v1/tickets/revoke', { method: 'POST', json });
  }

  /** Completes the request, gets a ticket unless it has one, and sends it. */
  async submit(
    draft: JsonObject,
    wait?: string,
    onApproval?: (needed: ApprovalRequired) => unknown,
  ): Promise<Observation> {
    const request = this.complete(draft);
    try {
      request.authorizationTicket ??= await this.issueTicket(request, undefined, onApproval);
    } catch (error) {
      if (hasCode(error, 'policy_denied', 'approval_required', 'quota_exceeded', 'tenant_busy'))
        return rejection(request, error.failure);
      throw error;
    }
    return this.#json('/v1/operations', { method: 'POST', query: { wait }, json: request });
  }

  get(id: string, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id), { query: { wait } });
  }

  /** Waits until the operation is no longer running, and reports on it about once a second. */
  async wait(id: string, onRunning?: (observation: Observation) => void): Promise<Observation> {
    for (;;) {
      const observation = await this.get(id, onRunning ? '1s' : '30s');
      if (observation.status !== 'running') return observation;
      onRunning?.(observation);
    }
  }

  cancel(id: string, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id, '/cancel'), { method: 'POST', query: { wait } });
  }

  /** Looks now at an operation that is unknown. */
  reconcile(id: string, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id, '/reconcile'), { method: 'POST', query: { wait } });
  }

  resolve(id: string, ruling: Ruling, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id, '/resolve'), { method: 'POST', query: { wait }, json: ruling });
  }

  /** The request that undoes an operation. Submit it like any other. */
  compensationOf(id: string): Promise<JsonObject> {
    return this.#json(operationPath(id, '/compensation'));
  }

  /** The request that runs a sandbox action again, afresh. Submit it like any other. */
  replayOf(id: string, template?: string): Promise<JsonObject> {
    return this.#json(operationPath(id, '/replay'), { query: { template } });
  }

  environment(id: string): Promise<EnvironmentView> {
    return this.#json(`/v1/environments/${encodeURIComponent(id)}`);
  }

  /** With `all`, also those that have ended. */
  async listEnvironments({ all = false, limit = 1000 } = {}): Promise<EnvironmentView[]> {
    return (
      await this.#json<{ environments: EnvironmentView[] }>('/v1/environments', {
        query: { all: String(all), limit },
      })
    ).environments;
  }

  async listTemplates(): Promise<TemplateView[]> {
    return (await this.#json<{ templates: TemplateView[] }>('/v1/templates')).templates;
  }

  async listVolumes(): Promise<VolumeView[]> {
    return (await this.#json<{ volumes: VolumeView[] }>('/v1/volumes')).volumes;
  }

  async removeVolume(name: string): Promise<void> {
    await this.#json(`/v1/volumes/${encodeURIComponent(name)}`, { method: 'DELETE' });
  }

  sweep(): Promise<SweepReport> {
    return this.#json('/v1/sweep', { method: 'POST' });
  }

  async listCapabilities(): Promise<CapabilityListing[]> {
    return (await this.#json<{ capabilities: CapabilityListing[] }>('/v1/capabilities')).capabilities;
  }

  record(id: string): Promise<OperationRecord> {
    return this.#json(operationPath(id, '/record'));
  }

  receipt(id: string): Promise<Envelope> {
    return this.#json(operationPath(id, '/receipt'));
  }

  /** With `background`, it also waits for what the action has left running. */
  output(
    id: string,
    from: Record<StreamName, number>,
    wait?: string,
    background = false,
  ): Promise<OutputPage> {
    return this.#json(operationPath(id, '/output'), {
      query: { ...from, wait, background: String(background) },
    });
  }

  async list(filter: Call['query'] = {}): Promise<OperationListing[]> {
    return (await this.#json<{ operations: OperationListing[] }>('/v1/operations', { query: filter }))
      .operations;
  }

  async createToken(role: Role, name?: string): Promise<string> {
    const call: Call = { method: 'POST', json: { role, name }, idempotencyKey: crypto.randomUUID() };
    return (await this.#json<{ token: string }>('/v1/tokens', call)).token;
  }

  /** With `user`, it is used for requests on behalf of that user, in place of the tenant's. */
  async setSecret(name: string, value: string, user?: string): Promise<void> {
    await this.#json(secretPath(name), { method: 'PUT', query: { user }, json: { value } });
  }

  async removeSecret(name: string, user?: string): Promise<void> {
    await this.#json(secretPath(name), { method: 'DELETE', query: { user } });
  }

  async listSecrets(): Promise<SecretListing[]> {
    return (await this.#json<{ secrets: SecretListing[] }>('/v1/secrets')).secrets;
  }

  /** Stores bytes, and gives the URI by which a request can bring them in. */
  async upload(content: Uint8Array | AsyncIterable<Uint8Array>): Promise<string> {
    const body = Symbol.asyncIterator in content ? { stream: content } : { bytes: content };
    return (await this.#json<{ uri: string }>('/v1/artifacts', { method: 'POST', ...body })).uri;
  }

  async download(uri: string, offset = 0): Promise<Download> {
    const parsed = parseArtifactUri(uri);
    if (!parsed)
      throw new WritError(
        'invalid_request',
        `"${uri}" is not an artifact URI. Copy one from an Observation.`,
      );
    const { headers, body } = await send(this.connection, `/v1/artifacts/${parsed.tenant}/${parsed.id}`, {
      query: { offset },
    });
    const { url } = this.connection;
    async function* content(): AsyncGenerator<Uint8Array> {
      try {
        yield* body ?? [];
      } catch (error) {
        throw unreachable(url, error);
      }
    }
    return {
      mode: headers.get('Writ-Mode') ?? '0644',
      mime: headers.get('Content-Type') ?? '',
      bytes: Number(headers.get('Content-Length')),
      content: content(),
    };
  }

  #json<T>(path: string, call?: Call): Promise<T> {
    return sendForJson(this.connection, path, call);
  }
}
