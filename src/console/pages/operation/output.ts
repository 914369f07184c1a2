import { html } from 'hono/html';
import { isObject } from '../../../shared/json.js';
import {
  mayPrintMore,
  type Observation,
  type StreamName,
  type StreamResult,
  streamNames,
} from '../../../shared/observation.js';
import type { OutputChunk, OutputPage } from '../../../shared/record.js';
import { formatBytes } from '../../../shared/text.js';
import { path, type Viewer } from '../../viewer.js';
import { section } from '../../views/parts.js';
import { type Content, type Html, line } from '../../views/text.js';
import { downloadUrl } from './artifacts.js';

const TAIL_BYTES = 16 * 1024;
const OPEN_LINES = 30;
const OPEN_LENGTH = 4000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colour codes begin with ESC
const COLOUR_CODE = /\u001b\[[\d;]*m/g;

/** The end of a stream's live output. Chunks may overlap, and only what follows the last gap is kept. */
function tailOf(chunks: OutputChunk[]): StreamResult {
  let parts: Buffer[] = [];
  let end = 0;
  for (const { offset, base64 } of chunks) {
    const bytes = Buffer.from(base64, 'base64');
    if (offset > end) parts = [];
    parts.push(bytes.subarray(Math.max(0, end - offset)));
    end = Math.max(end, offset + bytes.length);
  }
  const tail = Buffer.concat(parts).subarray(-TAIL_BYTES);
  return { text: tail.toString(), bytes: end, truncated: tail.length < end };
}

const pre = (output: string): Html => html`<pre><code>${line(output, output.length)}</code></pre>`;

/** Shows the last lines, where a failure is usually explained, and the earlier ones on request. */
function streamView(
  viewer: Viewer,
  name: StreamName,
  { text, bytes, truncated, uri, masked }: StreamResult,
): Html {
  const whole = text.replace(COLOUR_CODE, '').trimEnd();
  const end = whole.slice(-OPEN_LENGTH).split('\n').slice(-OPEN_LINES).join('\n');
  const start = whole.slice(0, whole.length - end.length);
  const remarks = [formatBytes(bytes), truncated && 'shown in part', masked && 'a secret was masked'];
  return html`<div class="row">
      <h3>${name}</h3><span class="muted">${remarks.filter(Boolean).join(', ')}</span>
      ${uri && html`<a href="${downloadUrl(viewer, uri, `${name}.txt`)}">Download ${name}</a>`}
    </div>
    ${start && html`<details><summary>Show earlier lines</summary>${pre(start)}</details>`}
    ${end && pre(end)}`;
}

export async function outputSection(viewer: Viewer, observation: Observation): Promise<Content> {
  const { operationId, result } = observation;
  const isLive = mayPrintMore(observation, true);
  const { chunks } = isLive
    ? await viewer.get<OutputPage>(path`/v1/operations/${operationId}/output`, { tail: TAIL_BYTES })
    : { chunks: [] };
  const streams = streamNames.flatMap((name) => {
    const published = chunks.filter(({ stream }) => stream === name);
    const saved = result?.[name];
    const isStream = isObject(saved) && typeof saved.text === 'string' && typeof saved.bytes === 'number';
    const stream = published.length > 0 ? tailOf(published) : isStream && (saved as StreamResult);
    return stream && stream.bytes > 0 ? [streamView(viewer, name, stream)] : [];
  });
  return streams.length > 0 && section(isLive ? 'Live output' : 'Output', streams);
}
