import { html } from 'hono/html';
import type { EgressEvent } from '../../../shared/network/events.js';
import type { CheckResult, Observation, StepReport } from '../../../shared/observation.js';
import type { OperationRecord } from '../../../shared/record.js';
import { formatDuration } from '../../../shared/report-markup/format.js';
import { formatBytes } from '../../../shared/text.js';
import type { Viewer } from '../../viewer.js';
import { linkToOperation } from '../../views/operation-link.js';
import { badge, section, table } from '../../views/parts.js';
import { block, type Content, type Html, json, line, text } from '../../views/text.js';
import { boundedTable } from './lists.js';

const PHASES = {
  admit: 'Admitted',
  prepare: 'Preparing',
  execute: 'Executing',
  reconcile: 'Checking the outcome',
  persist: 'Saving files',
  verify: 'Verifying',
  settle: 'Settling',
  release: 'Cleaning up',
};
const MAX_VALUE_LENGTH = 1000;

export function timelineSection({
  timeline,
  createdAt,
  cancelRequestedAt,
  expiredAt,
}: OperationRecord): Html {
  const marks = Object.entries({
    'Cancel requested': cancelRequestedAt,
    'Details expired': expiredAt,
  });
  const items = [
    ...timeline.map(({ phase, at }) => ({ label: PHASES[phase], at })),
    ...marks.flatMap(([label, at]) => (at ? [{ label, at }] : [])),
  ]
    .sort((a, b) => a.at.localeCompare(b.at))
    .map(({ label, at }) => {
      const when =
        at === createdAt
          ? `${at.slice(11, 19)} UTC`
          : `+${formatDuration(Date.parse(at) - Date.parse(createdAt))}`;
      return html`<li><span>${label}</span><span class="muted" title="${at}">${when}</span></li>`;
    });
  return section('Timeline', html`<ol class="timeline">${items}</ol>`);
}

function valueView(value: unknown): Html {
  return value === undefined
    ? html`<span class="muted">nothing</span>`
    : html`<code>${line(JSON.stringify(value), MAX_VALUE_LENGTH)}</code>`;
}

function checkView({ name, passed, expected, actual, unavailable, output, masked }: CheckResult): Html {
  const verdict = unavailable
    ? badge('not read', 'warn')
    : passed
      ? badge('passed', 'good')
      : badge('failed');
  const paths = [...new Set([...Object.keys(expected), ...Object.keys(actual)])];
  const rowOf = (key: string): Content[] => [
    html`<code>${line(key)}</code>`,
    valueView(expected[key]),
    valueView(actual[key]),
  ];
  return html`<div class="check stack">
    <div class="row"><h3>${line(name)}</h3>${verdict}${masked && html`<span class="muted">a secret was masked</span>`}</div>
    ${unavailable && text(unavailable)}
    ${paths.length > 0 && boundedTable(['Value', 'Expected', 'Found'], paths, rowOf)}
    ${output && block(output)}
  </div>`;
}

export function checkSection(title: string, checks: CheckResult[]): Content {
  return checks.length > 0 && section(title, checks.map(checkView));
}

export function stepSection(viewer: Viewer, { steps }: Observation): Content {
  const runView = ({ operationId, status, summary }: NonNullable<StepReport['undo']>): Html =>
    html`${badge(status)} ${operationId && linkToOperation(viewer, operationId)}<div class="muted">${line(summary)}</div>`;
  const rows = steps?.map((step) => [
    line(step.name, 60),
    runView(step),
    step.effect,
    step.undo ? runView(step.undo) : '–',
  ]);
  return rows && section('Steps', table(['Step', 'Outcome', 'Effect', 'Undo'], rows));
}

function answerOf({ blocked, answerLost, status, detail, durationMs }: EgressEvent): Html {
  const label = (): Html => {
    if (blocked) return badge(`blocked: ${blocked.replaceAll('_', ' ')}`, 'bad');
    if (answerLost) return badge('answer lost', 'warn');
    if (status) return badge(String(status), status < 400 ? 'good' : 'bad');
    return badge(durationMs === undefined ? 'no answer yet' : 'closed');
  };
  return html`${label()}${detail && html`<div class="muted">${line(detail)}</div>`}`;
}

export function networkSection({ egress }: OperationRecord): Content {
  const rowOf = (event: EgressEvent): Content[] => [
    html`<code>${line(`${event.method} ${event.url}`, 200)}</code>`,
    answerOf(event),
    `${event.by}${event.writes ? ', write' : ''}`,
    `${formatBytes(event.sentBytes)} out, ${formatBytes(event.receivedBytes)} in`,
  ];
  return (
    egress.length > 0 &&
    section('Network requests', boundedTable(['Request', 'Answer', 'From', 'Size'], egress, rowOf))
  );
}

export function requestSection({ request, observation }: OperationRecord, recordUrl: string): Html {
  const { actionPayload, actionType } = request;
  const { stdout, stderr, manifest, ...result } = observation.result ?? {};
  const command = actionType === 'shell' && (actionPayload as { command?: string } | undefined)?.command;
  return section(
    'Request and result',
    command ? block(command, recordUrl) : actionPayload !== undefined && json(actionPayload, recordUrl),
    actionPayload === undefined
      ? html`<p class="muted">Retention has removed the request.</p>`
      : html`<details><summary>Show the whole request</summary>${json(request, recordUrl)}</details>`,
    Object.keys(result).length > 0 &&
      html`<details><summary>Show the result</summary>${json(result, recordUrl)}</details>`,
  );
}
