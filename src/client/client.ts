import type { EnvironmentView, TemplateView, VolumeView } from '../request/persistent-environment.js';
import { parseArtifactUri } from '../shared/artifact.js';
import type { CancelSignal } from '../shared/cancel-signal.js';
import type { Envelope } from '../shared/dsse.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { type Observation, rejection, type StreamName } from '../shared/observation.js';
import { peekClaim } from '../shared/peek-claim.js';
import type {
  CapabilityListing,
  OperationListing,
  OperationPage,
  OperationRecord,
  OutputPage,
  Role,
} from '../shared/record.js';
import type { ResolutionRequest } from '../shared/resolution.js';
import type { SecretListing } from '../shared/secrets/template.js';
import type { SweepReport } from '../shared/temporal-names.js';
import { Administration } from './administration.js';
import { ApprovalRequired, Approvals } from './approvals.js';
import { Targets } from './targets.js';
import { type Call, type Connection, send, sendForJson, unreachable } from './transport.js';

const operationPath = (id: string, rest = ''): string => `/v1/operations/${encodeURIComponent(id)}${rest}`;
const secretPath = (name: string): string => `/v1/secrets/${encodeURIComponent(name)}`;

/** Whether a ticket request failed in a way that callers get as a `rejected` Observation, instead of as an error. */
export const isTicketRefusal = (error: unknown): error is WritError =>
  hasCode(
    error,
    'policy_denied',
    'approval_required',
    'quota_exceeded',
    'tenant_busy',
    'isolation_unavailable',
  );

export interface Download {
  /** The file's permissions, in octal. */
  mode: string;
  mime: string;
  /** The number of bytes from the requested offset to the end. */
  bytes: number;
  content: AsyncIterable<Uint8Array>;
}

/** A client for the HTTP API. It needs only `fetch`. */
export class WritClient {
  readonly approvals: Approvals;
  readonly admin: Administration;
  readonly targets: Targets;

  constructor(readonly connection: Connection) {
    this.approvals = new Approvals(connection);
    this.admin = new Administration(connection);
    this.targets = new Targets(connection, async (request) => {
      const first = await this.submit(request, '30s');
      return first.status === 'running' ? this.wait(first.operationId) : first;
    });
  }

  /**
   * Adds an operationId to a request that has none, and marks it as generated. Other defaults are left to the
   * server, so that a request has the same fingerprint whichever client sends it.
   */
  complete(draft: JsonObject): JsonObject & { operationId: string } {
    if (draft.operationId !== undefined && draft.operationId !== null)
      return { ...draft, operationId: String(draft.operationId) };
    const operationId = peekClaim(draft.authorizationTicket, 'operationId') ?? crypto.randomUUID();
    return { ...draft, operationId, operationIdGenerated: true };
  }

  /**
   * Gets a ticket for a request that has its operationId. If the request needs an approval, this throws
   * `approval_required` or, when `onApproval` is given, calls it and waits for the decision.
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

  /** Revokes a ticket, given the ticket or its id, and cancels its operations. */
  revokeTicket(ticket: string): Promise<{ ticketId: string; cancelled: string[] }> {
    const json = ticket.includes('.') ? { ticket } : { ticketId: ticket };
    return this.#json('/v1/tickets/revoke', { method: 'POST', json });
  }

  /** Adds an operationId and a ticket to the request if they are missing, and submits it. */
  async submit(
    draft: JsonObject,
    wait?: string,
    onApproval?: (needed: ApprovalRequired) => unknown,
  ): Promise<Observation> {
    const request = this.complete(draft);
    try {
      request.authorizationTicket ??= await this.issueTicket(request, undefined, onApproval);
    } catch (error) {
      if (isTicketRefusal(error)) return rejection(request, error.failure);
      throw error;
    }
    return this.#json('/v1/operations', { method: 'POST', query: { wait }, json: request });
  }

  get(id: string, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id), { query: { wait } });
  }

  /** Waits until the operation stops running. Calls `onRunning` about once a second until then. */
  async wait(id: string, onRunning?: (observation: Observation) => void): Promise<Observation> {
    for (;;) {
      const observation = await this.get(id, onRunning ? '1s' : '30s');
      if (observation.status !== 'running') return observation;
      onRunning?.(observation);
    }
  }

  /** With `signal`, a running command gets that signal and a short time to clean up, before it is killed. */
  cancel(id: string, wait?: string, signal?: CancelSignal): Promise<Observation> {
    return this.#json(operationPath(id, '/cancel'), { method: 'POST', query: { wait, signal } });
  }

  /** Checks the outcome of an `unknown` operation now, instead of at the next scheduled time. */
  reconcile(id: string, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id, '/reconcile'), { method: 'POST', query: { wait } });
  }

  resolve(id: string, resolution: ResolutionRequest, wait?: string): Promise<Observation> {
    return this.#json(operationPath(id, '/resolve'), {
      method: 'POST',
      query: { wait },
      json: resolution,
      idempotencyKey: crypto.randomUUID(),
    });
  }

  /** Returns the request that undoes an operation. Submit it like any other request. */
  compensationOf(id: string): Promise<JsonObject> {
    return this.#json(operationPath(id, '/compensation'));
  }

  /**
   * Starts an operation's own recorded undo, which an approver may do too. If the undo needs an approval, this
   * returns a rejection or, when `onApproval` is given, calls it and waits for the decision.
   */
  async compensate(
    id: string,
    wait?: string,
    onApproval?: (needed: ApprovalRequired) => unknown,
  ): Promise<Observation> {
    for (;;) {
      const answer = await this.#json<Observation | (ApprovalRequired['pending'] & { operationId: string })>(
        operationPath(id, '/compensate'),
        { method: 'POST', query: { wait } },
      );
      if ('status' in answer) return answer;
      const needed = new ApprovalRequired(answer, answer.operationId);
      if (!onApproval) return rejection(answer, needed.failure);
      try {
        await onApproval(needed);
        await this.approvals.awaitGrant(answer.approvalId);
      } catch (error) {
        if (hasCode(error, 'policy_denied', 'approval_required')) return rejection(answer, error.failure);
        throw error;
      }
    }
  }

  /**
   * Returns a request that runs a sandbox action again as a new operation. Submit it like any other request.
   */
  replayOf(id: string, template?: string): Promise<JsonObject> {
    return this.#json(operationPath(id, '/replay'), { query: { template } });
  }

  environment(id: string): Promise<EnvironmentView> {
    return this.#json(`/v1/environments/${encodeURIComponent(id)}`);
  }

  /** Lists live and paused environments. `all` adds the ones that have ended, and defaults to false. */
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

  /**
   * Reads live output from the given offsets. With `background`, it also waits for the operation's background
   * process.
   */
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
    return (await this.search(filter)).operations;
  }

  /** Returns one page of operations. Pass its `next` as `cursor` for the page after it. */
  search(filter: Call['query'] = {}): Promise<OperationPage> {
    return this.#json('/v1/operations', { query: filter });
  }

  async createToken(role: Role, name?: string): Promise<string> {
    const call: Call = { method: 'POST', json: { role, name }, idempotencyKey: crypto.randomUUID() };
    return (await this.#json<{ token: string }>('/v1/tokens', call)).token;
  }

  /** Stores a secret. With `user`, the secret replaces the tenant's in requests made on behalf of that user. */
  async setSecret(name: string, value: string, user?: string): Promise<void> {
    await this.#json(secretPath(name), { method: 'PUT', query: { user }, json: { value } });
  }

  async removeSecret(name: string, user?: string): Promise<void> {
    await this.#json(secretPath(name), { method: 'DELETE', query: { user } });
  }

  async listSecrets(): Promise<SecretListing[]> {
    return (await this.#json<{ secrets: SecretListing[] }>('/v1/secrets')).secrets;
  }

  /** Uploads bytes, and returns an artifact URI that a request can refer to. */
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
      mime: headers.get('Content-Type') ?? 'application/octet-stream',
      bytes: Number(headers.get('Content-Length')),
      content: content(),
    };
  }

  #json<T>(path: string, call?: Call): Promise<T> {
    return sendForJson(this.connection, path, call);
  }
}
