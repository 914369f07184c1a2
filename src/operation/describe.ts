import { operationLink } from '../shared/console-links.js';
import { type Json, type JsonObject, mapStrings } from '../shared/json.js';
import { code } from '../shared/markdown.js';
import type { Observation } from '../shared/observation.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { type Labels, RESOLUTION_EXAMPLE, reconciliationId, sagaId } from '../shared/temporal-names.js';
import { countOf } from '../shared/text.js';
import { summaryOf } from '../shared/workflow-summary.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, IN_DOUBT, isIn } from '../stores/ledger/operations/states.js';
import { observe } from '../stores/ledger/operations/views.js';
import { type NextAction, nextActionOf } from '../stores/ledger/sagas/saga-state.js';
import type { ControlDependencies } from './dependencies.js';
import { secretsToMask } from './known-secrets.js';
import { loadRequest } from './step.js';

const REQUEST_LENGTH = 2400;
const VALUE_BYTES = 900;
const MESSAGE_BYTES = 900;
const LISTED = 10;
/** Fields whose value may be a credential that the caller wrote, and that Writ therefore does not know. */
const CREDENTIAL_NAME = /(authorization|cookie|passw(or)?d|secret|api[-_]?key|token)$/i;

/** What a workflow shows of its operation in the Temporal UI. */
export interface Description {
  /** One line of Markdown. */
  summary: string;
  /** The operation's page in the console. */
  link: string;
  /** Markdown that says where the operation stands, and what to do next. */
  details?: string;
  labels?: Labels;
}

export const labelsOf = ({ tenant, runId, actionType, ticket, status }: Operation): Labels => ({
  WritTenant: tenant,
  WritRun: runId,
  WritAction: actionType,
  WritRisk: ticket.risk,
  WritStatus: status,
});

/** The part of a description that needs no reading of the ledger. */
export const outlineOf = (
  { gatewayUrl }: ControlDependencies,
  { tenant, operationId }: Operation,
  request: unknown,
): Description => ({
  summary: summaryOf(operationId, request),
  link: operationLink(gatewayUrl, tenant, operationId),
});

/**
 * Describes an operation for the workflow `workflowId`. The action itself is shown only while a person may have to
 * judge it, so that other requests stay out of histories.
 */
export async function describe(
  deps: ControlDependencies,
  key: string,
  workflowId?: string,
): Promise<Description> {
  const { operations } = deps.ledger;
  const operation = await operations.get(key);
  const observation = observe(operation);
  const isUnknown = observation.status === 'unknown' || isIn(operation, IN_DOUBT);
  const status = isUnknown ? 'unknown' : observation.status;
  const outline = {
    ...outlineOf(deps, operation, await operations.actionOf(operation)),
    labels: deps.hasLabels() ? labelsOf({ ...operation, status }) : undefined,
  };
  const { subject, onBehalfOf, tenant } = operation.identity;
  const facts = [
    `**Status:** ${status}, ${code(observation.summary, 400)}`,
    `**Asked by:** ${code(subject)}${onBehalfOf ? ` for ${code(onBehalfOf)}` : ''}, of tenant ${code(tenant)}, at ${operation.createdAt}`,
    ...stepsOf(observation),
  ];
  if (!isUnknown) return { ...outline, details: listOf(facts) };

  const nextAction = operation.saga && nextActionOf(await deps.ledger.sagas.stateOf(operation));
  // For a saga, a person judges the step or undo that it waits for.
  const judged = (nextAction && 'run' in nextAction && nextAction.run.operation) || operation;
  const known = await secretsToMask(deps, judged, await loadRequest(deps, judged.key));
  const mask = <T>(value: T): T => mapStrings(value, (text) => known.maskText(text));
  const details = [
    listOf([...facts, ...doubtOf(mask({ ...observation, result: undefined }))]),
    '#### What was asked',
    requestOf(await operations.actionOf(judged), known),
    '#### What to do',
    adviceFor(operation, workflowId, nextAction),
  ];
  return { ...outline, details: details.join('\n\n') };
}

const listOf = (items: string[]): string => items.map((item) => `- ${item}`).join('\n');

const stepsOf = ({ steps = [] }: Observation): string[] =>
  steps.map(
    ({ name, status, undo }) =>
      `Step ${code(name, 80)}: ${status}${undo ? `; its undo: ${undo.status}` : ''}`,
  );

function doubtOf({ error, recovery = {}, writesInDoubt = [] }: Observation): string[] {
  const { sentAt, sends, lastLookup, whyNotResent, nextLookupAt } = recovery;
  const seen = lastLookup && (lastLookup.unavailable ?? JSON.stringify(lastLookup.actual));
  return [
    error && `**What happened:** ${code(error.message, MESSAGE_BYTES)}`,
    sentAt && `**Sent:** ${countOf(sends || 1, 'time')}, first at ${sentAt}`,
    ...writesInDoubt
      .slice(0, LISTED)
      .map(
        ({ method, url, cause }) => `**Write in doubt:** ${code(`${method} ${url}`)}, ${code(cause, 120)}`,
      ),
    seen && `**Last lookup:** ${lastLookup.verdict} at ${lastLookup.at}, ${code(seen, 400)}`,
    whyNotResent && `**Why it was not sent again:** ${code(whyNotResent, MESSAGE_BYTES)}`,
    nextLookupAt && `**Next lookup:** at ${nextLookupAt}`,
  ].flatMap((fact) => fact || []);
}

function adviceFor(operation: Operation, workflowId?: string, nextAction?: NextAction): string {
  if (isIn(operation, FINISHED))
    return 'No workflow is open for this operation. Check the target, and resolve the operation in the console.';
  if (!operation.saga && !isIn(operation, IN_DOUBT))
    return 'Bring the host back, and the operation goes on by itself. If the host is gone for good, run `writ host forget`.';
  const owner = operation.saga ? sagaId(operation) : reconciliationId(operation);
  if (workflowId !== owner)
    return `This is how the operation stood when this workflow ended. To see it now and to resolve it, open the workflow ${code(owner, 400)} (see **Relationships**, or search for its id).`;
  const send = 'choose **More Actions**, **Send an Update**, and send the update `resolve` with:';
  if (nextAction?.kind === 'undo-failed')
    return [
      `Undo the step by hand. Then ${send}`,
      `\`${RESOLUTION_EXAMPLE.replace('applied', 'none')}\``,
      'The effect `none` says that nothing of the step remains, and the earlier steps are then undone. `partial` leaves all as it is.',
    ].join('\n\n');
  return [
    `Find out at the target whether the action had its effect. Then ${send}`,
    `\`${RESOLUTION_EXAMPLE}\``,
    'The effect is `applied`, `partial` or `none`. Add a `result` if a check, an undo or a later step reads the lost answer.',
    ...(nextAction ? [] : ['To have Writ look again instead, send the signal `look`.']),
  ].join('\n\n');
}

/** Each value within `value`, with its path. */
function* fieldsOf(value: Json | undefined, path: string): Generator<[string, Json]> {
  if (value === undefined) return;
  if (typeof value !== 'object' || value === null) return yield [path, value];
  for (const [name, inner] of Object.entries(value)) yield* fieldsOf(inner, path ? `${path}.${name}` : name);
}

/**
 * The action and a capability's input, as a list: the UI cuts off the long lines of a code block. Secrets are masked
 * before any text is shortened, since half a secret would not match.
 */
function requestOf({ actionType, actionPayload, capability }: JsonObject, known: KnownSecrets): string {
  const { input } = (capability ?? {}) as JsonObject;
  const lines = [`Action type: ${code(String(actionType))}`];
  for (const fields of [fieldsOf(actionPayload, ''), fieldsOf(input, 'input')])
    for (const [path, value] of fields) {
      if (lines.join('').length > REQUEST_LENGTH) return listOf([...lines, 'The console shows the rest.']);
      const text = CREDENTIAL_NAME.test(path) ? '********' : known.maskText(String(value));
      lines.push(`Field ${code(known.maskText(path), 120)}: ${code(text, VALUE_BYTES)}`);
    }
  return listOf(lines);
}
