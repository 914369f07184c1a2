import type { IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { parse as parseExactly } from 'lossless-json';
import pLimit from 'p-limit';
import { z } from 'zod';
import { isObject, tryParseJson } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { Intent } from '../shared/network/intent.js';
import { upTo } from '../shared/streams.js';
import type { EgressDependencies } from './allowed-request.js';
import { Blocked } from './blocked.js';
import { type Answer, EgressClient } from './egress-client.js';
import { AUDIT_PATH, auditIn, MAX_AUDIT_BYTES } from './packages/npm-audit.js';
import type { Permit, Rules } from './rules.js';

const LFS_BATCH = /^([^?]*)\/info\/lfs\/objects\/batch$/;
const NPM_AUDIT = new RegExp(`^([^?]*/)${AUDIT_PATH}$`);
/** Bounds memory use, since a body is held whole while it is inspected. */
const BODIES_AT_ONCE = 4;
/** How many of an audit's packages are looked up to recognize a registry, which may hold only some of them. */
const PACKAGES_TRIED = 3;
const ANSWER_WITHIN_MS = 60_000;

/** Strict, because some servers match keys in any letter case, and would obey `"Operation": "upload"`. */
const lfsDownload = z.strictObject({
  operation: z.literal('download'),
  objects: z.array(z.unknown()),
  transfers: z.unknown().optional(),
  ref: z.unknown().optional(),
  hash_algo: z.unknown().optional(),
});

/**
 * Recognizes the POST requests with which developer tools only read: a Git LFS download and an npm audit. A
 * workload chooses its own paths and bodies, so the server must also have answered as a git server or as an npm
 * registry. Another kind of server might take the same request for a write.
 */
export class ReadPosts {
  readonly #client: EgressClient;
  readonly #registries = new Set<string>();
  readonly #limitBodies = pLimit(BODIES_AT_ONCE);

  constructor(private readonly deps: EgressDependencies & { rules: Rules }) {
    this.#client = new EgressClient(deps, deps.rules, { writes: false });
  }

  /** Whether the request is such a read. The request's body is left unconsumed. */
  async isRead(intent: Intent, request: IncomingMessage): Promise<boolean> {
    const [, repository] = LFS_BATCH.exec(intent.url.href) ?? [];
    const [, registry] = NPM_AUDIT.exec(intent.url.href) ?? [];
    if (intent.method !== 'POST' || !(repository || registry)) return false;
    const permit = this.#permitFor({ ...intent, isKnownRead: true });
    if (!permit || permit.writes || permit.isInside) return false;
    // A package mirror never gets the workload's request: `Registry` builds its own.
    if (permit.registry) return true;
    return this.#limitBodies(async () => {
      const body = await peekBody(request);
      if (!body) return false;
      if (repository) return isLfsDownload(body, request) && this.#isRepository(repository, request);
      const audit = auditIn(body, intent.url, request.headers['content-encoding']);
      return audit !== undefined && this.#isRegistry(String(registry), audit.names, request);
    });
  }

  async #isRepository(repository: string, request: IncomingMessage): Promise<boolean> {
    const { repositories } = this.deps;
    const isKnown = (): boolean => repositories.fetchesAt(new URL(`${repository}/git-upload-pack`));
    const url = new URL(`${repository}/info/refs?service=git-upload-pack`);
    if (!isKnown())
      await this.#get(url, { 'git-protocol': 'version=2' }, request, async ({ headers }) =>
        repositories.learnFrom(url, headers),
      );
    return isKnown();
  }

  async #isRegistry(registry: string, names: string[], request: IncomingMessage): Promise<boolean> {
    const headers = { accept: 'application/vnd.npm.install-v1+json, application/json;q=0.8' };
    for (const name of names.slice(0, PACKAGES_TRIED)) {
      if (this.#registries.has(registry)) break;
      await this.#get(new URL(registry + name.replace('/', '%2f')), headers, request, async ({ body }) => {
        const bytes = await buffer(upTo(body, limits.packageIndexBytes, () => new Error('Too large')));
        const index = tryParseJson(String(bytes));
        if (isObject(index) && index.name === name && isObject(index['dist-tags']))
          this.#registries.add(registry);
      });
    }
    return this.#registries.has(registry);
  }

  /** Sends a GET, if the rules allow it, with the login of the workload's request. `read` gets only a 200. */
  async #get(
    url: URL,
    given: Record<string, string>,
    { headers: { authorization } }: IncomingMessage,
    read: (answer: Answer) => Promise<void>,
  ): Promise<void> {
    const headers = { ...given, 'user-agent': 'writ', ...(authorization && { authorization }) };
    const call = { url, method: 'GET', headers, signal: AbortSignal.timeout(ANSWER_WITHIN_MS) };
    if (!this.#permitFor(call)) return;
    // After a failure the server stays unrecognized. The request log and the warnings show the cause.
    await this.#client
      .request(call, async (answer) => (answer.status === 200 ? read(answer) : undefined))
      .catch(() => {});
  }

  #permitFor(intent: Intent): Permit | undefined {
    try {
      return this.deps.rules.judge(intent);
    } catch (error) {
      if (error instanceof Blocked) return undefined;
      throw error;
    }
  }
}

/** `parseExactly` refuses a repeated key, of which a server might read the other value. */
function isLfsDownload(body: Buffer, { headers }: IncomingMessage): boolean {
  return (
    !headers['content-encoding'] && lfsDownload.safeParse(tryParseJson(String(body), parseExactly)).success
  );
}

/** Reads a body of a stated and bounded length, and puts the bytes back. Undefined for any other body. */
async function peekBody(request: IncomingMessage): Promise<Buffer | undefined> {
  const length = Number(request.headers['content-length']);
  if (!(length > 0 && length <= MAX_AUDIT_BYTES) || request.destroyed) return undefined;
  return new Promise((resolve) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const read = (): void => {
      for (let chunk = request.read(); chunk; chunk = bytes < length && request.read()) {
        chunks.push(chunk);
        bytes += chunk.length;
      }
      if (bytes < length) return;
      const body = Buffer.concat(chunks);
      // Put the bytes back in this same tick, or the stream would end.
      request.off('readable', read).unshift(body);
      resolve(body);
    };
    request.on('readable', read).once('close', () => resolve(undefined));
  });
}
