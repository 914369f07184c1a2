import { urisIn } from '../../../shared/artifact.js';
import { logFailure } from '../../../shared/background-failure.js';
import { WritError } from '../../../shared/errors.js';
import { asJson, isObject, type JsonObject } from '../../../shared/json.js';
import { type Observation, rejection, streamNames } from '../../../shared/observation.js';
import { isTicketRefusal, type WritClient } from '../../client.js';
import { type ExecuteOptions, execute } from '../../execute.js';

const MAX_CONCURRENT_ACTIONS = 16;

/** The operator's settings for every session. No tool argument can change them. */
export interface SessionSettings {
  identity: JsonObject;
  /** The request that creates a session's environment. */
  create: JsonObject;
  /** An existing environment to use instead of `create`. It is not destroyed when the session ends. */
  environmentId?: string;
  timeoutMs: number;
  /** Called with the Observation of `create`, before anything runs in the environment. */
  onCreated?(observation: Observation): Promise<void>;
}

/** One MCP session: its environment, and the operations and artifacts that it is allowed to read. */
export class McpSession {
  readonly #operations = new Set<string>();
  readonly #artifacts = new Set<string>();
  /**
   * Quarantined artifacts. The session must refuse them itself: the gateway serves them to an admin's token,
   * which is what a local stack uses.
   */
  readonly #quarantined = new Set<string>();
  /** Sandbox actions in flight. The session's end waits until each has been cancelled. */
  readonly #pending = new Set<Promise<unknown>>();
  readonly #sessionEnded = new AbortController();
  readonly #backgroundOperations = new Set<string>();
  #activeCount = 0;
  #created?: Promise<Observation>;
  /** Undefined until the session has used its environment. */
  environmentId?: string;

  constructor(
    readonly client: WritClient,
    readonly settings: SessionSettings,
  ) {}

  /** Runs an action that is cancelled when the session ends. */
  #runUntilSessionEnds(request: JsonObject, options: ExecuteOptions = {}): Promise<Observation> {
    const signal = AbortSignal.any([this.#sessionEnded.signal, ...(options.signal ? [options.signal] : [])]);
    const pending = this.#send(request, { ...options, signal });
    const ended: Promise<unknown> = pending.catch(() => {}).finally(() => this.#pending.delete(ended));
    this.#pending.add(ended);
    return pending;
  }

  /**
   * Calls a capability. The operation is not cancelled when the session ends, so that a client that
   * reconnects and repeats the call gets this operation's result.
   */
  async callCapability(call: JsonObject, options: ExecuteOptions): Promise<Observation> {
    const request = { ...call, deduplicate: true };
    const answer = await this.#send(request, options);
    if (!answer.duplicate || !answer.recovery?.needsTicket || options.signal?.aborted) return answer;
    // The earlier operation's write must be sent again, and it needs a fresh ticket for that. Submitting
    // under its operationId supplies the ticket.
    const renewed = await this.#send({ ...request, operationId: answer.operationId }, options);
    return renewed.status === 'rejected' ? answer : { ...renewed, duplicate: true };
  }

  async #send(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    const { identity } = this.settings;
    const draft = asJson({
      operationId: crypto.randomUUID(),
      ...request,
      identity,
      operationIdGenerated: true,
    });
    try {
      options.signal?.throwIfAborted();
      // The gateway finds any approval or denial of the same call, from any session.
      if (request.operationId === undefined)
        Object.assign(draft, await this.client.approvals.ticketForCall(draft));
    } catch (error) {
      if (!isTicketRefusal(error)) throw error;
      draft.operationId = error.operationId ?? String(draft.operationId);
      this.#operations.add(draft.operationId);
      return rejection(draft, error.failure);
    }
    this.#operations.add(String(draft.operationId));
    const observation = await execute(this.client, draft, options);
    this.#operations.add(observation.operationId);
    return this.track(observation);
  }

  /**
   * Runs an action in the session's environment. Refuses it if too many are running: each action has its own
   * resource budget, so only this limit bounds what a session can use in total.
   */
  async runInEnvironment(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    this.#activeCount++;
    try {
      const isFull = (): boolean =>
        this.#activeCount + this.#backgroundOperations.size > MAX_CONCURRENT_ACTIONS;
      if (isFull()) for (const id of [...this.#backgroundOperations]) this.track(await this.client.get(id));
      if (isFull())
        throw new WritError(
          'quota_exceeded',
          `This session runs ${MAX_CONCURRENT_ACTIONS} things already. Wait, or cancel one of: ${[...this.#backgroundOperations].join(', ')}.`,
        );
      return await this.#sendToEnvironment(request, options);
    } finally {
      this.#activeCount--;
    }
  }

  /** Creates the session's environment on first use, and resumes it if it was reclaimed while idle. */
  async #sendToEnvironment(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    let id = this.settings.environmentId;
    if (!id) {
      this.#created ??= this.#runUntilSessionEnds(this.settings.create).then(async (observation) => {
        // Only log a failure of the callback: the session still has to destroy its environment at the end.
        await this.settings
          .onCreated?.(observation)
          .catch(logFailure("Recording an MCP session's environment"));
        return observation;
      });
      const created = await this.#created.catch((error) => {
        this.#created = undefined;
        throw error;
      });
      if (created.error) {
        this.#created = undefined;
        return created;
      }
      id = String(created.result?.environmentId);
    }
    this.environmentId = id;
    const requestInEnvironment = { timeoutMs: this.settings.timeoutMs, ...request, environment: { id } };
    const observation = await this.#runUntilSessionEnds(requestInEnvironment, options);
    const isReclaimed =
      !this.settings.environmentId &&
      observation.status === 'rejected' &&
      observation.error?.code === 'environment_unavailable';
    if (!isReclaimed) return observation;
    const resumed = await this.#runUntilSessionEnds({
      actionType: 'environment',
      actionPayload: { op: 'resume' },
      environment: { id },
    });
    return resumed.error ? resumed : this.#runUntilSessionEnds(requestInEnvironment, options);
  }

  /**
   * Records which artifacts and background processes belong to this session. Only URIs in fields that Writ
   * wrote count, since a command can print any URI.
   */
  track(observation: Observation): Observation {
    const { operationId, artifacts, result = {}, background } = observation;
    if (background?.running) this.#backgroundOperations.add(operationId);
    else this.#backgroundOperations.delete(operationId);
    const streams = streamNames.flatMap((name) => [result[name], background?.[name]]);
    const holders: unknown[] = [...artifacts, result, ...streams];
    for (const one of holders) if (isObject(one) && typeof one.uri === 'string') this.#artifacts.add(one.uri);
    for (const { uri, scan } of artifacts) if (scan === 'quarantined') this.#quarantined.add(uri);
    return observation;
  }

  assertOwnOperation(operationId: string): void {
    if (!this.#operations.has(operationId))
      throw new WritError(
        'not_found',
        `This session has no operation ${operationId}. Use an operationId from an earlier result.`,
      );
  }

  assertOwnArtifacts(document: object): void {
    const withheld = urisIn(document).find((uri) => this.#quarantined.has(uri));
    if (withheld)
      throw new WritError(
        'artifact_quarantined',
        `${withheld} did not pass its scan. Ask an admin to fetch it.`,
      );
    const unknownUri = urisIn(document).find((uri) => !this.#artifacts.has(uri));
    if (unknownUri)
      throw new WritError(
        'not_found',
        `This session has no artifact ${unknownUri}. Use a URI from an earlier result.`,
      );
  }

  /**
   * Cancels the session's sandbox actions. If the session created its environment, destroys it, which saves
   * the workspace.
   */
  async end(): Promise<void> {
    const id = (await this.#created?.catch(() => undefined))?.result?.environmentId;
    this.#sessionEnded.abort();
    const cancelBackground = (): Promise<unknown> =>
      Promise.all([...this.#backgroundOperations].map((one) => this.client.cancel(one)));
    const destroy = { actionType: 'environment', actionPayload: { op: 'destroy' }, environment: { id } };
    await (id
      ? this.client.submit({ ...destroy, identity: this.settings.identity }, '30s')
      : cancelBackground());
    await Promise.all(this.#pending);
  }
}
