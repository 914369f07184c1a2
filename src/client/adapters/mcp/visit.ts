import { urisIn } from '../../../shared/artifact.js';
import { hasCode, WritError } from '../../../shared/errors.js';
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
}

/** One MCP session: its environment, and what it may look at again. */
export class Visit {
  readonly #operations = new Set<string>();
  readonly #artifacts = new Set<string>();
  /** By request: the operation whose end the model has not been told. A repeat must be that very one. */
  readonly #unsettled = new Map<string, string>();
  readonly #over = new AbortController();
  readonly #leftRunning = new Set<string>();
  #underWay = 0;
  #created?: Promise<Observation>;

  constructor(
    readonly client: WritClient,
    readonly bounds: Bounds,
  ) {}

  async act(request: JsonObject, options: ExecuteOptions = {}): Promise<Observation> {
    const draft = asJson({ ...request, identity: this.bounds.identity });
    const key = fingerprintOf(draft);
    const earlier = this.#unsettled.get(key);
    const operationId = earlier ?? crypto.randomUUID();
    const signal = AbortSignal.any([this.#over.signal, ...(options.signal ? [options.signal] : [])]);
    this.#operations.add(operationId);
    this.#unsettled.set(key, operationId);
    const answer = await execute(this.client, { ...draft, operationId }, { ...options, signal });
    // The refusal of a repeat says nothing of the first.
    const observation =
      earlier && answer.status === 'rejected'
        ? await this.client
            .get(earlier)
            .catch((error) => (hasCode(error, 'not_found') ? answer : Promise.reject(error)))
        : answer;
    const { status, effect, error } = observation;
    const isOpen =
      ['unknown', 'running'].includes(status) ||
      error?.code === 'approval_required' ||
      (signal.aborted && effect !== 'none');
    if (!isOpen && this.#unsettled.get(key) === operationId) this.#unsettled.delete(key);
    return this.note(observation);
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
      this.#created ??= this.act(this.bounds.create);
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
    const observation = await this.act(inside, options);
    const isReclaimed =
      !this.bounds.environmentId &&
      observation.status === 'rejected' &&
      observation.error?.code === 'environment_unavailable';
    if (!isReclaimed) return observation;
    const resumed = await this.act({
      actionType: 'environment',
      actionPayload: { op: 'resume' },
      environment: { id },
    });
    return resumed.error ? resumed : this.act(inside, options);
  }

  /** Only the fields that Writ wrote count. A command can print any URI. */
  note(observation: Observation): Observation {
    const { operationId, artifacts, result = {}, background } = observation;
    if (background?.running) this.#leftRunning.add(operationId);
    else this.#leftRunning.delete(operationId);
    const streams = streamNames.flatMap((name) => [result[name], background?.[name]]);
    const holders: unknown[] = [...artifacts, result, ...streams];
    for (const one of holders) if (isObject(one) && typeof one.uri === 'string') this.#artifacts.add(one.uri);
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
    const foreign = urisIn(document).find((uri) => !this.#artifacts.has(uri));
    if (foreign)
      throw new WritError(
        'not_found',
        `This session has no artifact ${foreign}. Use a URI from an earlier result.`,
      );
  }

  /** Cancels what runs, and destroys its own environment, whose workspace is saved. */
  async end(): Promise<void> {
    const id = (await this.#created?.catch(() => undefined))?.result?.environmentId;
    this.#over.abort();
    if (!id) return void (await Promise.all([...this.#leftRunning].map((one) => this.client.cancel(one))));
    const destroy = { actionType: 'environment', actionPayload: { op: 'destroy' }, environment: { id } };
    await this.client.submit({ ...destroy, identity: this.bounds.identity }, '30s');
  }
}
