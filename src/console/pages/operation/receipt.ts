import { html } from 'hono/html';
import type { Envelope } from '../../../shared/dsse.js';
import { hasCode } from '../../../shared/errors.js';
import type { OperationRecord } from '../../../shared/record.js';
import { path, type Viewer } from '../../viewer.js';
import { operationPath } from '../../views/operation-link.js';
import { section } from '../../views/parts.js';
import { type Content, json, line } from '../../views/text.js';

export async function receiptSection(
  viewer: Viewer,
  { operationId, finishedAt }: OperationRecord,
): Promise<Content> {
  if (!finishedAt) return undefined;
  const receipt = await viewer.get<Envelope>(path`/v1/operations/${operationId}/receipt`).catch((error) => {
    if (!hasCode(error, 'not_found')) throw error;
  });
  if (!receipt) return undefined;
  const url = viewer.href(`${operationPath(operationId)}/receipt`);
  const statement: unknown = JSON.parse(Buffer.from(receipt.payload, 'base64').toString());
  return section(
    'Receipt',
    html`<p>Signed with the key <code>${line(receipt.signatures[0]?.keyid?.slice(0, 16) ?? '')}</code>. <a href="${url}">Download the receipt</a></p>`,
    html`<details><summary>Show what was signed</summary>${json(statement, url)}</details>`,
  );
}
