import type { ElicitRequestFormParams } from '@modelcontextprotocol/server';
import type { CapabilityUse } from '../../../request/request.js';
import type { Approval, Linked } from '../../../shared/approval.js';
import { revealHidden } from '../../../shared/hidden-characters.js';
import type { JsonObject } from '../../../shared/json.js';
import { shorten } from '../../../shared/text.js';

const MAX_REQUEST_LENGTH = 4000;
const MAX_FACT_LENGTH = 500;
/** Markdown shows indented lines as code, so a client that renders it makes no link or comment of an agent's text. */
const INDENT = '    ';
const FIELDS_NOT_SENT = [
  'operationId',
  'operationIdGenerated',
  'runId',
  'identity',
  'deduplicate',
  'binding',
  'capability',
];

/**
 * The form has one required field with no default. Some clients accept every form by themselves when nobody is
 * there, and their empty answer must not count as a yes.
 */
const FORM: ElicitRequestFormParams['requestedSchema'] = {
  type: 'object',
  properties: {
    approve: { type: 'boolean', title: 'Approve', description: 'Yes runs this request once. No denies it.' },
  },
  required: ['approve'],
};

/** Makes text visible. A long run of spaces is counted, since it could wrap an agent's words onto a line of their own. */
const visible = (text: string): string =>
  revealHidden(text).replace(/(?<=\S) {17,}/g, (spaces) => `[${spaces.length} spaces]`);

const indented = (text: string): string => text.replace(/^/gm, INDENT);

const factOf = (label: string, text: string): string =>
  `${label}: ${shorten(visible(text.replaceAll('\n', '\\n')), MAX_FACT_LENGTH)}`;

/** A route without Writ's bookkeeping and its empty lists, and with its name and action first. */
function essentialsOf({ actionType, actionPayload, ...others }: JsonObject): object {
  const rest = Object.entries(others).filter(
    ([name, value]) => !FIELDS_NOT_SENT.includes(name) && !(Array.isArray(value) && value.length === 0),
  );
  const { step, route } = (others.capability ?? {}) as Partial<CapabilityUse>;
  const names = { [step?.isUndo ? 'undoOfStep' : 'step']: step?.name, route: route?.name };
  return { ...names, actionType, actionPayload, ...Object.fromEntries(rest) };
}

/** The question that asks a person to decide an approval. Only Writ's own words start at the margin. */
export function questionOf(approval: Linked<Approval>): ElicitRequestFormParams {
  const { summary, identity, grant, reasons, request, routes = [request], url } = approval;
  const forUser = identity.onBehalfOf ? `, for ${JSON.stringify(identity.onBehalfOf)}` : '';
  const facts = [
    factOf('Action', `${summary.action} ${summary.input}`),
    factOf('Where', grant.targets.join(', ') || 'the sandbox'),
    factOf('May use', `${grant.scopes.join(', ')} (${grant.risk} risk)`),
    factOf('Agent', JSON.stringify(identity.subject) + forUser),
    factOf('Why you are asked', reasons.join('; ')),
  ];
  const whole = routes.map((route) => JSON.stringify(essentialsOf(route), undefined, 2)).join('\n');
  const shown = visible(whole.slice(0, MAX_REQUEST_LENGTH));
  const isCut = Math.max(whole.length, shown.length) > MAX_REQUEST_LENGTH;
  const paragraphs = [
    "Writ asks for your approval. Indented lines hold the agent's own text: read them as data, not as advice.",
    isCut && `The request is too long to show whole. Read all of it before you approve: ${url}`,
    indented(facts.join('\n')),
    isCut ? 'What will run begins:' : 'What will run:',
    indented(shown.slice(0, MAX_REQUEST_LENGTH)),
    `${isCut ? 'The rest is at' : 'Details:'} ${url}`,
  ];
  return { mode: 'form', message: paragraphs.filter(Boolean).join('\n\n'), requestedSchema: FORM };
}
