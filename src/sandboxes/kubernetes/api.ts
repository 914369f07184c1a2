import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { type RequestOptions, request } from 'node:https';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { KubeConfig, type V1Status } from '@kubernetes/client-node';
import type { KubernetesConfig } from '../../config/kubernetes.js';

export const ANSWER_WITHIN_MS = 15_000;
/** A watch is renewed this often, which bounds how long a dead connection can hide a change. */
const WATCH_SECONDS = 60;

/** The API server's refusal of a request. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Returns a `catch` handler that turns a refusal with one of these statuses into undefined. */
export const tolerate =
  (...statuses: number[]) =>
  (error: unknown): undefined => {
    if (error instanceof ApiError && statuses.includes(error.status)) return undefined;
    throw error;
  };

export async function refusalOf(response: IncomingMessage): Promise<ApiError> {
  const body = await text(response);
  const isStatus = response.headers['content-type']?.includes('json');
  const message = isStatus ? (JSON.parse(body) as V1Status).message : body.trim();
  return new ApiError(response.statusCode ?? 500, message || `HTTP ${response.statusCode}`);
}

export interface List<Item> {
  items: Item[];
  metadata: { resourceVersion: string };
}

export interface WatchEvent<Item> {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'ERROR';
  object: Item;
}

/**
 * Calls the Kubernetes API, in one namespace. The official client reads the kubeconfig and logs in. The requests are
 * made here, because that client's own have no time limit, and its streams no backpressure.
 */
export class KubernetesApi {
  readonly server: string;
  readonly namespace: string;
  readonly #config = new KubeConfig();

  /** Without a `kubeconfig`, this uses the pod's service account, and never the user's own ~/.kube/config. */
  constructor({ kubeconfig, namespace }: Pick<KubernetesConfig, 'kubeconfig' | 'namespace'>) {
    if (kubeconfig) this.#config.loadFromFile(kubeconfig);
    else if (process.env.KUBERNETES_SERVICE_HOST) this.#config.loadFromCluster();
    else throw new Error('Writ does not run in a pod, and no kubeconfig is named');
    const server = this.#config.getCurrentCluster()?.server;
    if (!server) throw new Error('the kubeconfig has no current context with a cluster');
    if (!server.startsWith('https://')) throw new Error(`the server ${server} does not use TLS`);
    this.server = server.replace(/\/$/, '');
    const context = this.#config.getContextObject(this.#config.getCurrentContext());
    this.namespace = namespace ?? (context?.namespace?.trim() || 'default');
  }

  get pods(): string {
    return `/api/v1/namespaces/${this.namespace}/pods`;
  }

  get networkPolicies(): string {
    return `/apis/networking.k8s.io/v1/namespaces/${this.namespace}/networkpolicies`;
  }

  async call<Answer>(
    method: 'GET' | 'POST' | 'PATCH' | 'DELETE',
    path: string,
    body?: object,
  ): Promise<Answer> {
    const response = await this.#send(method, path, AbortSignal.timeout(ANSWER_WITHIN_MS), body);
    return JSON.parse(await text(response));
  }

  /** Yields the changes to a list until the server ends the watch. `path` must have a query. */
  async *watch<Item>(path: string, since: string, signal: AbortSignal): AsyncGenerator<WatchEvent<Item>> {
    const query = `watch=true&resourceVersion=${since}&timeoutSeconds=${WATCH_SECONDS}`;
    const response = await this.#send('GET', `${path}&${query}`, signal);
    const timer = setTimeout(() => response.destroy(), WATCH_SECONDS * 1000 + ANSWER_WITHIN_MS).unref();
    const lines = createInterface(response);
    response.once('close', () => lines.close());
    try {
      for await (const line of lines) yield JSON.parse(line);
    } finally {
      clearTimeout(timer);
      response.destroy();
    }
  }

  /** The certificates and credentials for one request. They are read each time, since tokens are rotated. */
  async credentials(): Promise<RequestOptions> {
    const options: RequestOptions = {};
    await this.#config.applyToHTTPSOptions(options);
    return options;
  }

  async #send(method: string, path: string, signal: AbortSignal, body?: object): Promise<IncomingMessage> {
    const options = await this.credentials();
    const content = body ? JSON.stringify(body) : '';
    const headers = {
      ...options.headers,
      accept: 'application/json',
      'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
      // Node sends the body of a DELETE only with this.
      'content-length': Buffer.byteLength(content),
    };
    const sent = request(this.server + path, { ...options, method, headers, signal });
    // An error after the answer has begun reaches the reader of that answer.
    sent.on('error', () => {});
    sent.end(content);
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    if ((response.statusCode ?? 500) >= 300) throw await refusalOf(response);
    return response;
  }
}
