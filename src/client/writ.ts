import type { EnvironmentDraft, RequestDraft, RequestFields, RequestType } from '../request/drafts.js';
import { WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import { type ChangeSource, type Diff, type DiffOptions, diffOf } from './changes.js';
import { WritClient } from './client.js';
import { Environment } from './environment.js';
import { type ActionOptions, type ExecuteOptions, execute, resultOf } from './execute.js';
import type { ObservationOf } from './results.js';
import type { Connection } from './transport.js';

export interface WritOptions extends Partial<Connection> {
  /**
   * The identity of every request that does not have its own. By default, the gateway uses the token's tenant
   * and a default subject.
   */
  identity?: RequestFields['identity'];
}

/** The SDK's entry point: runs actions and creates environments through a Writ gateway. */
export class Writ {
  /** The lower-level client, with a method for each route of the HTTP API. */
  readonly api: WritClient;
  readonly identity: RequestFields['identity'];

  /** `url` and `token` default to the environment variables WRIT_URL and WRIT_TOKEN. */
  constructor({ identity, ...connection }: WritOptions = {}) {
    const variables = globalThis.process?.env ?? {};
    const { url = variables.WRIT_URL, token = variables.WRIT_TOKEN?.trim() } = connection;
    if (!url || !/^https?:\/\//.test(url) || !URL.canParse(url) || !token || !/^[!-~]+$/.test(token))
      throw new WritError(
        'invalid_config',
        "Writ needs an http:// or https:// url and a token. Pass them, set WRIT_URL and WRIT_TOKEN, or use connect() from 'writ/local'.",
      );
    this.api = new WritClient({ ...connection, url, token });
    this.identity = identity;
  }

  /**
   * Runs a request and returns its Observation, whatever the status. Throws only when there is no
   * Observation, such as for a malformed request.
   */
  execute<Type extends RequestType>(
    request: RequestDraft<Type>,
    options: ExecuteOptions = {},
  ): Promise<ObservationOf<Type>> {
    // A ticket is bound to the exact request, so add no default identity to a request that already has a
    // ticket.
    const identity = request.identity ?? (request.authorizationTicket ? undefined : this.identity);
    return execute(this.api, { ...request, identity } as object as JsonObject, options) as Promise<
      ObservationOf<Type>
    >;
  }

  async createEnvironment(
    environment: EnvironmentDraft = {},
    options: ActionOptions = {},
  ): Promise<Environment> {
    const { signal, onOutput, onApproval, traceparent, ...fields } = options;
    const created = await this.execute(
      { ...fields, actionType: 'environment', actionPayload: { op: 'create' }, environment },
      options,
    );
    return new Environment(this, resultOf(created).environmentId, { identity: fields.identity });
  }

  /** Attaches to an existing environment. `defaults` apply to each action run through the returned object. */
  async environment(id: string, defaults?: Environment['defaults']): Promise<Environment> {
    return new Environment(this, (await this.api.environment(id)).environmentId, defaults);
  }

  /**
   * Returns what an operation or an environment has changed in its workspace, as a git patch. Its request must have
   * set `workspace.trackChanges`.
   */
  diff(source: ChangeSource, options: Omit<DiffOptions, 'send'> = {}): Promise<Diff> {
    const send = (request: JsonObject): Promise<Observation> =>
      execute(this.api, { ...request, identity: this.identity }, {});
    return diffOf(this.api, source, { ...options, send });
  }

  /** Reads a whole artifact into memory. Use `api.download` to stream one. */
  async readArtifact(uri: string): Promise<Uint8Array> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of (await this.api.download(uri)).content) chunks.push(chunk);
    return new Uint8Array(await new Blob(chunks).arrayBuffer());
  }
}
