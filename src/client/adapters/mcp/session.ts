import { urisIn } from '../../../shared/artifact.js';
import { logFailure } from '../../../shared/background-failure.js';
import { WritError } from '../../../shared/errors.js';
import { fingerprintOf } from '../../../shared/fingerprint.js';
import { asJson, isObject, type JsonObject } from '../../../shared/json.js';
import { type Observation, streamNames } from '../../../shared/observation.js';
import type { WritClient } from '../../client.js';
import { type ExecuteOptions, execute } from '../../execute.js';

const AT_ONCE = 16;

/** What the operator has fixed. No argument of a tool changes any of it. */
export interface Bounds {
  identity: JsonObject;
  /** The request that creates a session's environment. */
  create: JsonObject;
  /** Used in its place, and left as it is at the end. */
  environmentId?: string;
  timeoutMs: number;
  /** Called with the Observation of `create`, before anything runs in the environment. */
  onCreated?(observation: Observation): Promise<void>;
}

/** One MCP session: its environment, and what it may look at again. */
export class McpSession {
  readonly #operations = new Set<string>();
  readonly #artifacts = new Set<string>();
  /** The gateway would hand these to the session's token if that is an admin's, as it is on a local stack. */
  readonly #quarantined = new Set<string>();
  /** Sandbox actions in flight. The session's end waits until each has been cancelled. */
  readonly #acting = new Set<Promise<unknown>>();
  readonly #over = new AbortController();
  readonly #leftRunning = new Set<string>();
  #underWay = 0;
  #created?: Promise<Observation>;

  constructor(
    readonly client: WritClient,
    readonly bounds: Bounds,
  ) {}

  /** An action that ends with the session. */
  #act(request: JsonObject, options: ExecuteOptions = {}): Promise<Observation> {
    const signal = AbortSignal.any([this.#over.signal, ...(options.signal ? [options.signal] : [])]);
    const acting = this.#send(request, { ...options, signal });
    const ended: Promise<unknown> = acting.catch(() => {}).finally(() => this.#acting.delete(ended));
    this.#acting.add(ended);
    return acting;
  }

  /** A capability's call runs on when the session ends, so that the same call after a reconnect finds it. The ledger merges the two. */
  async callCapability(call: JsonObject, options: ExecuteOptions): Promise<Observation> {
    const request = { ...call, deduplicate: true };
    const answer = await this.#send(request, options);
    if (!answer.duplicate || !answer.recovery?.needsTicket || options.signal?.aborted) return answer;
    // Only a ticket for the first request itself lets Writ send that again.
    const renewed = await this.#send({ ...request, operationId: answer.operationId }, options);
    return renewed.status === 'rejected' ? answer : { ...renewed, duplicate: true };
  }

  async #send(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    const draft = asJson({ ...request, identity: this.bounds.identity });
    const operationId = String(
      draft.operationId ?? (await this.#idAwaitingApproval(draft)) ?? crypto.randomUUID(),
    );
    this.#operations.add(operationId);
    const observation = await execute(
      this.client,
      { ...draft, operationId, operationIdGenerated: true },
      options,
    );
    this.#operations.add(observation.operationId);
    return this.note(observation);
  }

  /** An approval is bound to an operationId, so the same call must come under that id, in any session. */
  async #idAwaitingApproval(draft: JsonObject): Promise<string | undefined> {
    const approvals = await this.client.approvals.list({ unused: true });
    const own = approvals.filter(
      ({ operationId, fingerprint, actionType }) =>
        actionType === draft.actionType && fingerprint === fingerprintOf({ ...draft, operationId }),
    );
    return (own.find(({ state }) => state === 'approved') ?? own[0])?.operationId;
  }

  /** A budget holds for each action apart, so their number is bounded too. */
  async actInside(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    this.#underWay++;
    try {
      const isFull = (): boolean => this.#underWay + this.#leftRunning.size > AT_ONCE;
      if (isFull()) for (const id of [...this.#leftRunning]) this.note(await this.client.get(id));
      if (isFull())
        throw new WritError(
          'quota_exceeded',
          `This session runs ${AT_ONCE} things already. Wait, or cancel one of: ${[...this.#leftRunning].join(', ')}.`,
        );
      return await this.#actInEnvironment(request, options);
    } finally {
      this.#underWay--;
    }
  }

  /** In the session's environment, which is made on first use, and resumed if it was reclaimed. */
  async #actInEnvironment(request: JsonObject, options: ExecuteOptions): Promise<Observation> {
    let id = this.bounds.environmentId;
    if (!id) {
      this.#created ??= this.#act(this.bounds.create).then(async (observation) => {
        // The session must keep hold of its environment, whatever becomes of the callback.
        await this.bounds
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
    const inside = { timeoutMs: this.bounds.timeoutMs, ...request, environment: { id } };
    const observation = await this.#act(inside, options);
    const isReclaimed =
      !this.bounds.environmentId &&
      observation.status === 'rejected' &&
      observation.error?.code === 'environment_unavailable';
    if (!isReclaimed) return observation;
    const resumed = await this.#act({
      actionType: 'environment',
      actionPayload: { op: 'resume' },
      environment: { id },
    });
    return resumed.error ? resumed : this.#act(inside, options);
  }

  /** Only the fields that Writ wrote count. A command can print any URI. */
  note(observation: Observation): Observation {
    const { operationId, artifacts, result = {}, background } = observation;
    if (background?.running) this.#leftRunning.add(operationId);
    else this.#leftRunning.delete(operationId);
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
    const foreign = urisIn(document).find((uri) => !this.#artifacts.has(uri));
    if (foreign)
      throw new WritError(
        'not_found',
        `This session has no artifact ${foreign}. Use a URI from an earlier result.`,
      );
  }

  /** Cancels what runs in the sandbox, and destroys its own environment, whose workspace is saved. */
  async end(): Promise<void> {
    const id = (await this.#created?.catch(() => undefined))?.result?.environmentId;
    this.#over.abort();
    const cancelLeft = (): Promise<unknown> =>
      Promise.all([...this.#leftRunning].map((one) => this.client.cancel(one)));
    const destroy = { actionType: 'environment', actionPayload: { op: 'destroy' }, environment: { id } };
    await (id ? this.client.submit({ ...destroy, identity: this.bounds.identity }, '30s') : cancelLeft());
    await Promise.all(this.#acting);
  }
}
