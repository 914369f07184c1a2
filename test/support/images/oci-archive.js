// Makes OCI archives in memory, also such as no tool would write.

import { createHash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';

export const digestOf = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

/** Each entry is a header of tar-stream's, with the file's `content`. */
export function tarOf(entries) {
  const tar = pack();
  for (const { content = '', ...header } of entries) tar.entry({ mtime: new Date(1e12), ...header }, content);
  tar.finalize();
  return buffer(tar);
}

export class OciLayout {
  /** The archive's files, by path. */
  files = new Map([['oci-layout', '{"imageLayoutVersion":"1.0.0"}']]);

  #blob(kind, bytes) {
    const digest = digestOf(bytes);
    this.files.set(`blobs/${digest.replace(':', '/')}`, bytes);
    return { mediaType: `application/vnd.oci.image.${kind}`, digest, size: Buffer.byteLength(bytes) };
  }

  /** Adds an image of these uncompressed layers, and returns its descriptor. */
  image(layers, { env, architecture = 'amd64', compress = gzipSync, diffIds = layers.map(digestOf) } = {}) {
    const platform = { os: 'linux', architecture };
    const config = { ...platform, config: { Env: env }, rootfs: { type: 'layers', diff_ids: diffIds } };
    const manifest = {
      schemaVersion: 2,
      config: this.#blob('config.v1+json', JSON.stringify(config)),
      layers: layers.map((layer) => this.#blob('layer.v1.tar+gzip', compress(layer))),
    };
    return { ...this.#blob('manifest.v1+json', JSON.stringify(manifest)), platform };
  }

  index(manifests) {
    return this.#blob('index.v1+json', JSON.stringify({ schemaVersion: 2, manifests }));
  }

  archive(...manifests) {
    this.files.set('index.json', JSON.stringify({ schemaVersion: 2, manifests }));
    return tarOf([...this.files].map(([name, content]) => ({ name, content })));
  }
}

/** An archive of one image. Each layer is a tar, or a list of entries. */
export async function ociArchive(layers, options) {
  const layout = new OciLayout();
  const tars = await Promise.all(layers.map((layer) => (Array.isArray(layer) ? tarOf(layer) : layer)));
  return layout.archive(layout.image(tars, options));
}
