import type { IncomingMessage, ServerResponse } from 'node:http';
import pLimit from 'p-limit';
import { limits } from '../../shared/limits.js';
import { decodeBody } from '../../shared/network/media-type.js';
import { countOf, shorten } from '../../shared/text.js';
import { type AllowedRequest, abortOnDisconnect } from '../allowed-request.js';
import { Blocked } from '../blocked.js';
import type { RegistrySettings } from '../settings.js';
import { readWhole } from '../upstream.js';
import type { PackageCache } from './cache.js';
import type { Ecosystem, Index, PackageRequest, Query, Release } from './ecosystem.js';
import { lookAlikeOf } from './look-alike.js';
import { getFromMirror, type PackageFetch } from './mirror-client.js';
import { violationOf } from './package-rules.js';
import { charged, maskedReply, type Reply, sendReply } from './reply.js';

/** Bounds memory use, since an index is parsed as a whole. */
const INDEXES_AT_ONCE = 8;
const RELEASES_KEPT = 100_000;

export interface RegistryDependencies extends Omit<RegistrySettings, 'mirror'> {
  mirror: URL;
  /** Whether the request allows install scripts. */
  scripts: boolean;
  cache: PackageCache;
  tenant: string;
}

/**
 * Serves a package registry to one process, and applies the package rules. Writ builds its own requests to
 * the mirror, so nothing that the workload sends is forwarded, except package names, versions and search words.
 */
export class Registry {
  readonly #limitIndexes = pLimit(INDEXES_AT_ONCE);
  readonly #releases = new Map<string, Release[]>();
  #releaseCount = 0;

  constructor(
    private readonly ecosystem: Ecosystem,
    private readonly deps: RegistryDependencies,
  ) {}

  async serve(
    allowedRequest: AllowedRequest,
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const { url } = allowedRequest;
    const requested = this.ecosystem.parse(url, this.deps.mirror);
    const fetch = { ...allowedRequest, clientGone: abortOnDisconnect(response) };
    const { queries } = this.ecosystem;
    const reply = queries?.has(url, this.deps.mirror)
      ? await this.#limitIndexes(async () => this.#answer(fetch, await queries.read(url, request)))
      : requested && (await this.#reply(fetch, requested, request.headers.accept));
    await sendReply(allowedRequest, reply, response);
  }

  async #reply(
    allowedRequest: PackageFetch,
    requested: PackageRequest,
    accept?: string,
  ): Promise<Reply | undefined> {
    const { name, file } = requested;
    const violation = violationOf(this.ecosystem, this.deps, name);
    if (violation) throw violation;
    // A name that the operator has listed exactly is not a typo.
    const isListed = this.deps.allow?.some((pattern) => this.ecosystem.normalise(pattern.name) === name);
    const likely = isListed ? undefined : await lookAlikeOf(this.ecosystem, name);
    if (likely)
      this.#warn(
        allowedRequest,
        `${name} looks like the better-known ${likely}. Check that it is the one you mean.`,
      );
    if (file) return this.#file(allowedRequest, name, file);
    return this.#limitIndexes(() => this.#page(allowedRequest, requested, !accept?.includes('install-v1')));
  }

  async #page(
    allowedRequest: PackageFetch,
    requested: PackageRequest,
    needsAll: boolean,
  ): Promise<Reply | undefined> {
    const index = await this.#index(allowedRequest, requested.name, needsAll);
    if (!index) return undefined;
    const judged = index.releases.map((release) => ({
      release,
      violation: violationOf(this.ecosystem, this.deps, requested.name, release),
    }));
    const kept = judged.flatMap(({ release, violation }) => (violation ? [] : release));
    // A version counts as withheld only if all of its files are. For example, a version with an allowed wheel
    // and a blocked source archive causes no warning.
    const versions = new Set(kept.map(({ version }) => version));
    const withheld = judged.filter(({ release }) => !versions.has(release.version));
    const newest = withheld.at(-1)?.violation;
    if (newest && kept.length === 0) throw newest;
    if (newest && (newest.reason !== 'install_script' || withheld.at(-1) === judged.at(-1))) {
      const count = new Set(withheld.map(({ release }) => release.version)).size;
      this.#warn(
        allowedRequest,
        `${countOf(count, 'version')} of ${requested.name} withheld. ${newest.message}`,
      );
    }
    const page = index.render(kept, requested, this.deps.mirror);
    return page && maskedReply(allowedRequest, page.type, Buffer.from(page.text));
  }

  async #answer(
    allowedRequest: PackageFetch,
    { url, body, names, hasFreeText }: Query,
  ): Promise<Reply | undefined> {
    const { ecosystem, deps } = this;
    const { session, event } = allowedRequest;
    // An `allow` list also limits which words reach the mirror. A denied package may still be audited.
    if (hasFreeText && deps.allow) {
      const detail = `A search is not possible while packages.${ecosystem.name}.allow is set.`;
      throw new Blocked('package_denied', { detail });
    }
    for (const name of names) {
      const violation = violationOf(ecosystem, { ...deps, deny: [] }, name);
      if (violation) throw violation;
    }
    const sent = body && Buffer.from(JSON.stringify(body));
    await session.meter.charge(event, 'sentBytes', sent?.length ?? 0);
    const type = 'application/json';
    const headers = {
      accept: type,
      ...(sent && { 'content-type': type, 'content-length': `${sent.length}` }),
    };
    const found = await getFromMirror(allowedRequest, deps, url, headers, sent);
    return found && maskedReply(allowedRequest, type, await readWhole(found.answer, limits.messageBytes));
  }

  async #file(allowedRequest: PackageFetch, name: string, file: string): Promise<Reply | undefined> {
    const { ecosystem, deps } = this;
    const { event } = allowedRequest;
    // A client with a lock file asks for the file without reading the index. Fetch the index then, since the
    // rules need the release's metadata.
    const releases =
      this.#releases.get(name) ??
      (await this.#limitIndexes(() => this.#index(allowedRequest, name, false)))?.releases;
    const release = releases?.find((one) => one.file === file);
    if (!release) return undefined;
    const violation = violationOf(ecosystem, deps, name, release);
    if (violation) throw violation;

    const { handle, bytes, hashes, cached } = await deps.cache.get(deps.tenant, release, async function* () {
      const { answer } = (await getFromMirror(allowedRequest, deps, new URL(release.url), {})) ?? {};
      if (!answer) throw new Error(`The mirror lists ${file}, but does not have it`);
      yield* charged(allowedRequest, answer);
    });
    const { version, runsScripts } = release;
    event.package = { registry: ecosystem.name, name, version, file, hashes, cached };
    if (runsScripts && deps.scripts) event.rule = `${ecosystem.name}:scripts`;
    if (runsScripts && !deps.scripts) {
      this.#warn(
        allowedRequest,
        `${name}@${version} has install scripts, which are off by default. To run them, allow "${ecosystem.name}:scripts".`,
      );
    }
    return {
      type: 'application/octet-stream',
      bytes,
      content: handle.createReadStream({ start: 0 }),
      isCharged: !cached,
    };
  }

  async #index(allowedRequest: PackageFetch, name: string, needsAll: boolean): Promise<Index | undefined> {
    const { ecosystem, deps } = this;
    const headers = {
      accept: ecosystem.accept(needsAll || deps.minimumAgeMs > 0),
      'accept-encoding': 'gzip',
    };
    const found = await getFromMirror(allowedRequest, deps, ecosystem.indexUrl(name, deps.mirror), headers);
    if (!found) return undefined;
    const type = found.answer.headers['content-type'];
    const text = decodeBody(await readWhole(found.answer, limits.packageIndexBytes), type);
    let index: Index;
    try {
      index = ecosystem.read(name, { type, text }, found.url);
    } catch {
      throw new Error(`The mirror's index of ${name} is malformed. Check packages.${ecosystem.name}.mirror`);
    }
    this.#releaseCount += index.releases.length;
    if (this.#releaseCount > RELEASES_KEPT) {
      this.#releases.clear();
      this.#releaseCount = index.releases.length;
    }
    this.#releases.set(name, index.releases);
    return index;
  }

  #warn({ event, session }: AllowedRequest, text: string): void {
    event.warnings = [
      ...(event.warnings ?? []),
      shorten(session.known.maskText(`${this.ecosystem.name}: ${text}`), 500),
    ];
  }
}
