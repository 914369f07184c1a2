import { isObject } from './json.js';
import { code } from './markdown.js';

// Every history holds a summary, so a summary has only names from the request: no path, argument or content.
// These limits keep the longest summary within Temporal's 400 bytes.
const ID_BYTES = 110;
const NAME_BYTES = 48;

type Fields = Record<string, unknown>;

const fieldsOf = (value: unknown): Fields => (isObject(value) ? value : {});

/** `words` and then the name, or nothing if there is no name. */
const named = (words: string, name: unknown): string =>
  typeof name === 'string' ? ` ${words} ${code(name, NAME_BYTES)}` : '';

const hostOf = (url: unknown): string | undefined =>
  typeof url === 'string'
    ? /^https?:\/\/(?:[^/?#\\]*@)?([^/?#\\]+)/i.exec(url.slice(0, 2000))?.[1]
    : undefined;

/** The first word of a command, unless that word may be more than a program's name. */
function programOf({ command, argv }: Fields): string | undefined {
  const line = Array.isArray(argv) ? argv[0] : command;
  return typeof line === 'string' ? /^([\w./-]{1,40})(?:\s|$)/.exec(line)?.[1] : undefined;
}

function actionOf({ actionType, actionPayload, environment }: Fields): string {
  const payload = fieldsOf(actionPayload);
  if (actionType === 'capability') return `Calls${named('capability', payload.name)}`;
  if (actionType === 'http') {
    const method = /^[A-Z]{3,10}$/i.exec(String(payload.method ?? 'GET'))?.[0] ?? 'request';
    return `Sends an HTTP ${method}${named('to', hostOf(payload.url))}`;
  }
  const place = named('on target', payload.target) || named('in environment', fieldsOf(environment).id);
  if (actionType === 'mcp' && payload.tool) return `Calls${named('MCP tool', payload.tool)}${place}`;
  if (actionType === 'sql') return `Runs SQL${place}`;
  if (actionType === 'shell' || actionType === 'ssh')
    return `Runs${named('the program', programOf(payload)) || ' a command'}${place || ' in a sandbox'}`;
  const kind = typeof payload.op === 'string' ? `${actionType} ${payload.op}` : actionType;
  return `Runs${named('the action', kind) || ' an action'}${place}`;
}

function purposeOf({ capability, compensates }: Fields): string {
  const { name, step } = fieldsOf(capability);
  const { name: stepName, isUndo } = fieldsOf(step);
  if (stepName) return `,${named(isUndo ? 'to undo step' : 'as step', stepName)}${named('of', name)}`;
  if (compensates) return `,${named('to undo', compensates)}`;
  return name ? `,${named('for capability', name)}` : '';
}

/**
 * One line of Markdown for the Temporal UI, which says what an operation does. `request` is a request or one of
 * its routes, and need not be valid.
 */
export const summaryOf = (operationId: string, request: unknown): string =>
  `${actionOf(fieldsOf(request))}${purposeOf(fieldsOf(request))} (operation ${code(operationId, ID_BYTES)})`;

export const timerSummaryOf = (environmentId: string): string =>
  `Stops environment ${code(environmentId)} when it has been idle too long, or its time is up`;

export const SWEEP_SUMMARY = 'Restarts operations that lost their workflow, and deletes expired data';
