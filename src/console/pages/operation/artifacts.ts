import { Hono } from 'hono';
import { html } from 'hono/html';
import { type Artifact, parseArtifactUri } from '../../../shared/artifact.js';
import { WritError } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import type { OperationRecord } from '../../../shared/record.js';
import { formatBytes } from '../../../shared/text.js';
import { type Pages, path, type Viewer } from '../../viewer.js';
import { badge, section } from '../../views/parts.js';
import { type Content, line, plain } from '../../views/text.js';
import { boundedTable } from './lists.js';

/** The store gives a file one of these types only for its content, never for its name. SVG can hold script. */
const RASTER_TYPES = ['image/png', 'image/jpeg', 'image/gif', 'image/webp'];
const MAX_IMAGES = 12;
const MAX_IMAGE_BYTES = 10 * MiB;
/** If a browser renders the file after all, it runs no script, loads nothing, and gets an origin of its own. */
const SANDBOX_POLICY = "sandbox; default-src 'none'; frame-ancestors 'none'";

const pathOf = (uri: string): string => path`/console/artifacts/${parseArtifactUri(uri)?.id ?? ''}`;

export const downloadUrl = (viewer: Viewer, uri: string, name: string): string =>
  viewer.href(pathOf(uri), { name: name.split('/').at(-1)?.slice(-100) });

/** Passes an API response on as a download, which never renders in the console's origin. */
export function attachment({ body }: Response, name: string): Response {
  const safeName = name.replace(/[^\w.-]+/g, '_').slice(-100);
  return new Response(body, {
    headers: {
      'Content-Type': 'application/octet-stream',
      'Content-Disposition': `attachment; filename="${safeName}"`,
      'Content-Security-Policy': SANDBOX_POLICY,
    },
  });
}

const fetchArtifact = (viewer: Viewer, id: string): Promise<Response> =>
  viewer.fetch('GET', path`/v1/artifacts/${viewer.tenant}/${id}`);

export const artifactRoutes = new Hono<Pages>()
  .get('/artifacts/:id', async ({ var: { viewer }, req }) =>
    attachment(await fetchArtifact(viewer, req.param('id')), req.query('name') || 'artifact'),
  )
  .get('/artifacts/:id/image', async ({ var: { viewer }, req }) => {
    const { body, headers } = await fetchArtifact(viewer, req.param('id'));
    const type = headers.get('Content-Type') ?? '';
    if (RASTER_TYPES.includes(type))
      return new Response(body, {
        headers: { 'Content-Type': type, 'Content-Security-Policy': SANDBOX_POLICY },
      });
    await body?.cancel();
    throw new WritError(
      'forbidden',
      "Only a PNG, JPEG, GIF or WebP image is shown here. Download this file from its operation's page.",
    );
  });

export function imageSection(viewer: Viewer, { artifacts }: OperationRecord): Content {
  // Never a quarantined image, even for an admin: fetching one is an audited act, and must be a choice.
  const images = artifacts.filter(
    ({ mime, scan, bytes }) =>
      RASTER_TYPES.includes(mime) && scan !== 'quarantined' && bytes <= MAX_IMAGE_BYTES,
  );
  const figures = images.slice(0, MAX_IMAGES).map((image) => {
    const url = viewer.href(`${pathOf(image.uri)}/image`);
    return html`<figure>
      <a href="${url}"><img src="${url}" alt="The image ${plain(image.path)}" loading="lazy"></a>
      <figcaption class="muted">${line(image.path, 60)}</figcaption>
    </figure>`;
  });
  return (
    images.length > 0 &&
    section(
      'Screenshots and images',
      html`<div class="gallery">${figures}</div>`,
      images.length > MAX_IMAGES &&
        html`<p class="muted">And ${images.length - MAX_IMAGES} more, under Artifacts.</p>`,
    )
  );
}

export function artifactSection(
  viewer: Viewer,
  { artifacts, skippedArtifacts, observation }: OperationRecord,
): Content {
  // The output of the action itself is under Output. That of a background process is only here.
  const files = artifacts.filter(
    ({ origin }) => ['file', 'report'].includes(origin) || (origin === 'output' && observation.background),
  );
  if (files.length + skippedArtifacts.length === 0) return undefined;
  const rowOf = ({ path: name, uri, mime, bytes, scan, findings }: Artifact): Content[] => [
    scan !== 'quarantined' || viewer.has('admin')
      ? html`<a href="${downloadUrl(viewer, uri, name)}">${line(name)}</a>`
      : line(name),
    line(mime, 40),
    formatBytes(bytes),
    scan === 'quarantined'
      ? html`${badge(scan, 'bad')}<div class="muted">${line(findings.join(', '))}. Only an admin can download it, and that is audited.</div>`
      : badge(scan),
  ];
  return section(
    'Artifacts',
    files.length > 0 && boundedTable(['File', 'Type', 'Size', 'Scan'], files, rowOf),
    skippedArtifacts.length > 0 &&
      boundedTable(['Not saved', 'Why'], skippedArtifacts, (one) => [
        line(one.path),
        one.reason.replaceAll('_', ' '),
      ]),
  );
}
