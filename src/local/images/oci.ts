import { createHash } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import { MiB } from '../../shared/limits.js';
import { formatBytes, oneLine } from '../../shared/text.js';
import { decompress } from './decompress.js';
import { badArchive, FileTree } from './file-tree.js';
import type { Build, Bytes } from './programs.js';
import type { Spool } from './spool.js';

const MAX_DOCUMENT_BYTES = 4 * MiB;
const MAX_MANIFESTS = 256;
const MAX_LAYERS = 256;

const digest = z.string().regex(/^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/, 'Expected a digest');
const platform = z.object({ os: z.string(), architecture: z.string(), variant: z.string() }).partial();
const descriptor = z.object({ digest, platform: platform.nullish() });
/** An index has `manifests`, and an image's manifest has the other two. */
const manifestSchema = z.object({
  manifests: z.array(descriptor).nullish(),
  config: descriptor.optional(),
  layers: z.array(descriptor).max(MAX_LAYERS).nullish(),
});
const dockerManifestSchema = z
  .array(z.object({ Config: z.string(), Layers: z.array(z.string()).max(MAX_LAYERS).nullish() }))
  .max(MAX_MANIFESTS);
const configSchema = platform.extend({
  config: z.object({ Env: z.array(z.string()).nullish() }).nullish(),
  rootfs: z.object({ diff_ids: z.array(digest).nullish() }).optional(),
});

type Platform = z.output<typeof platform>;
/** A file of the archive, and the digest that it must have. */
type Blob = { path: string; digest?: string };
type Image = { config: z.output<typeof configSchema>; layers: Blob[] };

const blobOf = ({ digest }: { digest: string }): Blob => ({
  path: `blobs/${digest.replace(':', '/')}`,
  digest,
});
const isRunnable = ({ os, architecture }: Platform): boolean => os === 'linux' && architecture === 'amd64';
const hashFor = (expected: string) => createHash(expected.slice(0, expected.indexOf(':')));

/** Reads the linux/amd64 image of an OCI or `docker save` archive, and checks every digest on the way. */
export async function readOciImage(
  { signal, progress }: Build,
  source: Bytes,
  spool: Spool,
): Promise<{ root: FileTree; os: string; env: Record<string, string> }> {
  progress('Reading the archive');
  const archive = new FileTree(spool, signal);
  await archive.addLayer(decompress(source, signal), 'it');
  const { config, layers } = await chooseImage(archive);
  const expected = config.rootfs?.diff_ids ?? [];
  if (expected.length !== layers.length)
    throw badArchive(
      `its manifest has ${layers.length} layers, and its configuration has ${expected.length}`,
    );
  const root = new FileTree(spool, signal);
  for (const [index, layer] of layers.entries()) {
    const what = `layer ${index + 1} of ${layers.length}`;
    const file = await verifiedFile(archive, layer);
    progress(`Reading ${what} (${formatBytes(file.size)})`);
    await root.addLayer(verified(decompress(file.read(), signal), expected[index] as string, what), what);
  }
  const variables = (config.config?.Env ?? []).flatMap((line) => {
    const match = line.match(/^([^=\0]+)=([^\0]*)$/);
    return match ? [match.slice(1)] : [];
  });
  return { root, os: await osOf(root), env: Object.fromEntries(variables) };
}

/** A variant such as v3 needs more of the CPU than the baseline does. */
const isBaseline = (platform?: Platform | null): boolean => (platform?.variant || 'v1') === 'v1';

async function chooseImage(archive: FileTree): Promise<Image> {
  const skipped: Platform[] = [];
  const images = archive.file('index.json') ? await ociImages(archive, skipped) : [];
  if (images.length === 0 && archive.file('manifest.json')) images.push(...(await dockerImages(archive)));
  const runnable = images.filter(({ config }) => isRunnable(config));
  const baseline = runnable.filter(({ config }) => isBaseline(config));
  const [image, ...others] = baseline.length > 0 ? baseline : runnable;
  if (others.length > 0) throw badArchive(`it holds ${others.length + 1} images`);
  if (image) return image;
  const platforms = [...skipped, ...images.map(({ config }) => config)];
  if (platforms.length === 0) throw badArchive('it has no index.json or manifest.json that lists an image');
  const names = new Set(
    platforms.map(({ os = 'unknown', architecture = 'unknown' }) => `${os}/${architecture}`),
  );
  throw badArchive(`it is only for ${oneLine([...names].join(', '), 200)}`);
}

/** Walks the indexes. An archive may list platforms and variants that it does not hold. */
async function ociImages(archive: FileTree, skipped: Platform[]): Promise<Image[]> {
  const images: Image[] = [];
  const blobs = new Map<string, Blob>([['index', { path: 'index.json' }]]);
  for (const blob of blobs.values()) {
    const { manifests, config, layers } = await readDocument(archive, blob, manifestSchema);
    for (const entry of manifests ?? []) {
      const { platform } = entry;
      if (platform && !isRunnable(platform)) skipped.push(platform);
      else if (isBaseline(platform) || archive.file(blobOf(entry).path))
        blobs.set(entry.digest, blobOf(entry));
    }
    if (blobs.size > MAX_MANIFESTS) throw badArchive(`it lists more than ${MAX_MANIFESTS} manifests`);
    if (!config) continue;
    images.push({
      config: await readDocument(archive, blobOf(config), configSchema),
      layers: (layers ?? []).map(blobOf),
    });
  }
  return images;
}

/** The format of `docker save` before Docker 25. The configuration's file is named by its digest. */
async function dockerImages(archive: FileTree): Promise<Image[]> {
  const images: Image[] = [];
  for (const { Config, Layers } of await readDocument(
    archive,
    { path: 'manifest.json' },
    dockerManifestSchema,
  )) {
    const hex = Config.match(/([0-9a-f]{64})(\.json)?$/)?.[1];
    const config = await readDocument(
      archive,
      { path: Config, digest: hex && `sha256:${hex}` },
      configSchema,
    );
    images.push({ config, layers: (Layers ?? []).map((path) => ({ path })) });
  }
  return images;
}

async function readDocument<T>(archive: FileTree, blob: Blob, schema: z.ZodType<T>): Promise<T> {
  const name = oneLine(blob.path, 200);
  const { size, read } = await verifiedFile(archive, blob);
  if (size > MAX_DOCUMENT_BYTES) throw badArchive(`${name} is over ${formatBytes(MAX_DOCUMENT_BYTES)}`);
  const content = await text(read());
  try {
    return schema.parse(JSON.parse(content));
  } catch (error) {
    const why = error instanceof z.ZodError ? z.prettifyError(error) : 'not JSON';
    throw badArchive(`${name} is invalid (${oneLine(why, 200)})`);
  }
}

async function verifiedFile(
  archive: FileTree,
  { path, digest }: Blob,
): Promise<{ size: number; read: () => Bytes }> {
  const name = oneLine(path, 200);
  const file = archive.file(path);
  if (!file) throw badArchive(`it lacks ${name}`);
  if (digest) for await (const _ of verified(file.read(), digest, name));
  return file;
}

async function* verified(content: Bytes, expected: string, what: string): Bytes {
  const hash = hashFor(expected);
  for await (const chunk of content) {
    hash.update(chunk);
    yield chunk;
  }
  if (!expected.endsWith(`:${hash.digest('hex')}`)) throw badArchive(`${what} does not match its digest`);
}

async function osOf(root: FileTree): Promise<string> {
  const file = root.file('etc/os-release') ?? root.file('usr/lib/os-release');
  const content = file && file.size < MiB ? await text(file.read()) : '';
  return oneLine(content.match(/^PRETTY_NAME=["']?([^"'\n]+)/m)?.[1] ?? 'Linux', 100);
}
