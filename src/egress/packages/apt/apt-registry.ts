import type { IncomingMessage, ServerResponse } from 'node:http';
import pLimit from 'p-limit';
import { messageOf } from '../../../shared/errors.js';
import { limits } from '../../../shared/limits.js';
import { type AllowedRequest, abortOnDisconnect } from '../../allowed-request.js';
import { readWhole } from '../../upstream.js';
import { getFromMirror, type PackageFetch } from '../mirror-client.js';
import { violationOf } from '../package-rules.js';
import type { RegistryDependencies } from '../registry.js';
import { charged, maskedReply, type Reply, sendReply } from '../reply.js';
import { type ArchiveFile, archiveFileAt } from './archives.js';
import { readControl } from './control.js';

const TYPE = 'application/octet-stream';
const APT = { name: 'apt', normalise: (name: string) => name, needsItsScripts: false } as const;

/**
 * Serves Debian's and Ubuntu's archives to one process. Only a file's path is forwarded. The indexes are signed, so
 * Writ passes them on as they are, and apt itself checks each package against them.
 */
export class AptRegistry {
  /** Bounds memory use, since an index is masked as a whole. */
  readonly #limitIndexes = pLimit(2);

  constructor(private readonly deps: Omit<RegistryDependencies, 'mirror'> & { mirror?: URL }) {}

  async serve(allowedRequest: AllowedRequest, _: IncomingMessage, response: ServerResponse): Promise<void> {
    const requested = archiveFileAt(allowedRequest.url, this.deps.mirror);
    const fetch = { ...allowedRequest, clientGone: abortOnDisconnect(response) };
    const reply = requested?.package
      ? await this.#package(fetch, requested.source, requested.package)
      : requested && (await this.#limitIndexes(() => this.#index(fetch, requested.source)));
    await sendReply(allowedRequest, reply, response);
  }

  async #index(fetch: PackageFetch, source: URL): Promise<Reply | undefined> {
    const found = await getFromMirror(fetch, this.deps, source, {});
    return found && maskedReply(fetch, TYPE, await readWhole(found.answer, limits.packageIndexBytes));
  }

  async #package(
    fetch: PackageFetch,
    source: URL,
    { vendor, name, file }: NonNullable<ArchiveFile['package']>,
  ): Promise<Reply | undefined> {
    const { deps } = this;
    const violation = violationOf(APT, deps, name);
    if (violation) throw violation;
    const found = await getFromMirror(fetch, deps, source, {});
    if (!found) return undefined;
    const { handle, bytes, hashes } = await deps.cache.get(deps.tenant, { file }, () =>
      charged(fetch, found.answer),
    );
    try {
      const control = await readControl(handle).catch((error) => {
        throw new Error(`The mirror's ${file} is not a Debian package: ${messageOf(error)}`);
      });
      const violation = violationOf(APT, deps, control.name, { ...control, runsScripts: true });
      if (violation) throw violation;
      fetch.event.package = { registry: 'apt', vendor, ...control, file, hashes, cached: false };
    } catch (error) {
      await handle.close();
      throw error;
    }
    return { type: TYPE, bytes, content: handle.createReadStream({ start: 0 }), isCharged: true };
  }
}
