import { firstWrongPhase } from '../shared/first-wrong-phase.js';
import { describeGuestFacts } from '../shared/guest-facts.js';
import type { Phase } from '../shared/observation.js';
import type { OperationRecord } from '../shared/record.js';
import { countOf, formatSeconds, oneLine } from '../shared/text.js';
import { table } from './print.js';

function detailOf(
  phase: Phase,
  {
    manifest,
    placement,
    recovery,
    evidence,
    artifacts,
    observation,
    startedAt,
    createdAt,
    placedAt,
    routing,
  }: OperationRecord,
): string {
  const queuedMs = Date.parse(placedAt ?? createdAt) - Date.parse(createdAt);
  const where = placement.environmentId ? `environment ${placement.environmentId}` : 'a fresh sandbox';
  const details: Record<Phase, string> = {
    admit: [
      routing && `by the route ${routing.chosen}`,
      queuedMs > 0 && `queued for ${formatSeconds(queuedMs)}`,
    ]
      .filter(Boolean)
      .join(', '),
    prepare: manifest ? `${where} on ${manifest.provider}, isolation ${manifest.isolation}` : '',
    execute: startedAt || recovery ? `effect ${observation.effect}` : 'not started',
    reconcile: recovery?.resolution
      ? `resolved by ${recovery.resolution.who ?? recovery.resolution.by}`
      : 'in doubt',
    persist: `${countOf(artifacts.length, 'file')} saved`,
    verify: `${evidence.filter(({ passed }) => passed).length} of ${countOf(evidence.length, 'check')} passed`,
    settle: observation.status,
    release: placement.provider && !placement.environmentId ? 'its sandbox is gone' : 'done',
  };
  return details[phase];
}

/** Describes an operation's steps from request to cleanup, and marks the first step that went wrong. */
export function describeTimeline(record: OperationRecord): string[] {
  const { timeline, observation, identity, ticket, request, createdAt, cancelRequestedAt, releasedAt } =
    record;
  if (timeline.length === 0) return [];
  const since = (at: string): string => `+${formatSeconds(Date.parse(at) - Date.parse(createdAt))}`;
  const wrongPhase = firstWrongPhase(observation, record.startedAt !== undefined, timeline);
  const steps = timeline.map(({ phase, at }, index) => {
    const isUnderWay = !record.finishedAt && index === timeline.length - 1;
    const detail = isUnderWay && observation.progress ? observation.progress : detailOf(phase, record);
    const cause = observation.recovery ? 'no clear answer' : observation.error?.code;
    return phase === wrongPhase
      ? { at, row: ['✗', since(at), phase, `${detail}  ← first went wrong here: ${cause}`] }
      : { at, row: [isUnderWay ? '…' : '✓', since(at), phase, detail] };
  });
  if (cancelRequestedAt)
    steps.push({ at: cancelRequestedAt, row: ['!', since(cancelRequestedAt), 'cancel', 'asked for'] });
  const approved = ticket.approvalId ? `, approval ${ticket.approvalId}` : '';
  const reported = record.manifest?.reportedByGuest;
  const rows = [
    [
      '✓',
      '',
      'request',
      `${request.actionType} by ${identity.subject} of ${identity.tenant}, at ${createdAt}`,
    ],
    ['✓', '', 'ticket', `${ticket.risk} risk, for ${ticket.targets.join(', ')}${approved}`],
    ...steps.sort((a, b) => a.at.localeCompare(b.at)).map(({ row }) => row),
    ...(record.finishedAt && !releasedAt ? [['…', '', 'release', 'not yet']] : []),
    ...(reported ? [['!', '', 'guest', `only the guest's word: ${describeGuestFacts(reported)}`]] : []),
  ];
  return ['', ...table(rows.map((row) => row.map((cell) => oneLine(cell, 200)))).map((line) => `  ${line}`)];
}
