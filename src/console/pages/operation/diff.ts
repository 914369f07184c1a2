import { Hono } from 'hono';
import { html } from 'hono/html';
import {
  type ChangesAnswer,
  type FileChange,
  withheldVersionOf,
} from '../../../shared/changes/change-set.js';
import { hasCode } from '../../../shared/errors.js';
import type { OperationRecord } from '../../../shared/record.js';
import { countOf } from '../../../shared/text.js';
import { type Pages, path, type Viewer } from '../../viewer.js';
import { page } from '../../views/layout.js';
import { linkToOperation, operationPath } from '../../views/operation-link.js';
import { badge, empty, notice, section } from '../../views/parts.js';
import { type Content, type Html, line } from '../../views/text.js';
import { attachment } from './artifacts.js';
import { boundedTable } from './lists.js';

const MAX_BYTES = 256 * 1024;
const MAX_LINES = 3000;

function kindOf(change: FileChange): Html {
  if (withheldVersionOf(change, false)) return badge('quarantined', 'bad');
  if (!change.before) return badge('added', 'good');
  return change.after ? badge('modified', 'busy') : badge('deleted', 'bad');
}

/** Lists the changed files. The patch has a page of its own, since it is costly to make. */
export async function changeSection(
  viewer: Viewer,
  { operationId, finishedAt, placement }: OperationRecord,
): Promise<Content> {
  if (!finishedAt) return undefined;
  const changes = await viewer
    .get<ChangesAnswer>(path`/v1/operations/${operationId}/changes`)
    .catch((error) => {
      if (!hasCode(error, 'changes_unavailable', 'not_found')) throw error;
    });
  if (!changes || 'runningEnvironment' in changes) return undefined;
  const title = placement.environmentId ? 'Changes in its environment' : 'Changes';
  if (changes.files.length === 0) return section(title, html`<p class="muted">No file was changed.</p>`);
  return section(
    title,
    boundedTable(
      ['File', 'Change'],
      changes.files,
      (one) => [line(one.path), kindOf(one)],
      'The patch has them all.',
    ),
    html`<p><a href="${viewer.href(`${operationPath(operationId)}/diff`)}">View the diff</a></p>`,
  );
}

/** Reads the first lines of a patch, and stops the rest from being made. */
async function startOf({ body }: Response): Promise<{ lines: string[]; isCut: boolean }> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of body ?? []) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > MAX_BYTES) break;
  }
  const lines = Buffer.concat(chunks, Math.min(bytes, MAX_BYTES)).toString().split('\n');
  // Drop what follows the last line break: nothing, or a line that was cut.
  lines.pop();
  return { lines: lines.slice(0, MAX_LINES), isCut: bytes > MAX_BYTES || lines.length > MAX_LINES };
}

const LINE_CLASSES: Record<string, string> = { '+': 'good', '-': 'bad', '@': 'busy' };

function patchView(lines: string[]): Html[] {
  const files: Html[][] = [];
  let isInHunk = false;
  for (const text of lines) {
    if (text.startsWith('diff --git ')) {
      files.push([]);
      isInHunk = false;
    }
    isInHunk ||= text.startsWith('@@');
    const kind = isInHunk ? LINE_CLASSES[text.charAt(0)] : 'muted';
    files.at(-1)?.push(html`<span class="${kind}">${line(text, text.length)}</span>`);
  }
  return files.map((file) => html`<pre class="patch"><code>${file}</code></pre>`);
}

export const diffRoutes = new Hono<Pages>()
  .get('/operations/:id/diff', async (context) => {
    const { viewer } = context.var;
    const id = context.req.param('id');
    const patch = await viewer.fetch('GET', path`/v1/operations/${id}/diff`, { binary: false });
    const omitted = Number(patch.headers.get('Writ-Omitted-Files'));
    const { lines, isCut } = await startOf(patch);
    return page(
      context,
      { title: `Diff of ${id}`, tab: 'Operations' },
      html`<h1>Diff of ${linkToOperation(viewer, id)}</h1>`,
      html`<p><a href="${viewer.href(`${operationPath(id)}/patch`)}">Download the patch</a></p>`,
      omitted > 0 &&
        notice(
          'warn',
          html`The patch leaves out ${countOf(omitted, 'file')}. <code>writ diff</code> says why.`,
        ),
      isCut && notice('warn', 'This is only the start of the diff. The patch has the rest.'),
      lines.length > 0 ? patchView(lines) : empty('Nothing to show'),
    );
  })
  .get('/operations/:id/patch', async ({ var: { viewer }, req }) => {
    const id = req.param('id');
    return attachment(await viewer.fetch('GET', path`/v1/operations/${id}/diff`), `${id}.patch`);
  });
