import { html } from 'hono/html';
import type { CapabilityUse } from '../../request/request.js';
import { isObject, type Json, type JsonObject } from '../../shared/json.js';
import { facts } from './parts.js';
import { block, type Content, type Html, json, line, text } from './text.js';

type Row = [label: Content, value: Content];

/** An object with more fields than this is shown as JSON, which bounds the page's size. */
const MAX_FIELDS = 40;
const MAX_STATEMENTS = 20;

const objectOf = (value: Json | undefined): JsonObject => (isObject(value) ? value : {});

const isEmpty = (value: Json | undefined): boolean =>
  value === undefined || (typeof value === 'object' && value !== null && Object.keys(value).length === 0);

export const capabilityOf = (route: JsonObject | undefined): CapabilityUse | undefined =>
  route?.capability as CapabilityUse | undefined;

/** Shows any JSON value. A string is quoted if it could pass for another type, or begins or ends with a space. */
function valueView(value: Json | undefined, wholeUrl?: string): Html {
  if (typeof value === 'string' && !/^(-?[\d.]+(e[+-]?\d+)?|true|false|null|)$|^["[{\s]|\s$/i.test(value))
    return text(value, wholeUrl);
  const compact = JSON.stringify(value ?? null);
  return compact.length <= 80 ? html`<code>${line(compact)}</code>` : json(value, wholeUrl);
}

/** An object's fields as labelled values. */
export function fieldsView(value: Json, wholeUrl?: string): Html {
  const entries = Object.entries(objectOf(value));
  const fits =
    entries.length > 0 && entries.length <= MAX_FIELDS && entries.every(([name]) => name.length <= 160);
  return fits
    ? facts(entries.map(([name, field]) => [line(name), valueView(field, wholeUrl)]))
    : json(value, wholeUrl);
}

interface PayloadRows {
  rows: Row[];
  /** The payload's other fields. They are shown too, so that nothing that is sent stays hidden. */
  rest: JsonObject;
}

function readHttp({ method = 'GET', url, json: body, ...rest }: JsonObject, wholeUrl?: string): PayloadRows {
  const address = String(url);
  // The parsed host shows where a URL such as https://bank.test@other.test really leads, in ASCII.
  const host = URL.canParse(address) ? new URL(address).host : undefined;
  return {
    rows: [
      ['Host', host && line(host, 300)],
      ['Request', block(`${String(method).toUpperCase()} ${address}`, wholeUrl)],
      ['JSON body', body !== undefined && json(body, wholeUrl)],
    ],
    rest,
  };
}

function readSql({ target, query = '', write, ...rest }: JsonObject, wholeUrl?: string): PayloadRows {
  const statements = Array.isArray(query) ? query : [query];
  const views = statements.slice(0, MAX_STATEMENTS).map((statement) => {
    if (!isObject(statement)) return block(String(statement), wholeUrl);
    const { params } = statement;
    return [
      block(String(statement.query), wholeUrl),
      params !== undefined && facts([['params', valueView(params, wholeUrl)]]),
    ];
  });
  const more = statements.length > MAX_STATEMENTS && json(statements.slice(MAX_STATEMENTS), wholeUrl);
  return {
    rows: [
      ['Database', [line(String(target)), write ? ', may write' : ', read only']],
      ['SQL', html`<div class="stack">${views}${more}</div>`],
    ],
    rest,
  };
}

function readCommand({ command, argv, ...rest }: JsonObject, wholeUrl?: string): PayloadRows {
  return {
    rows: [
      ['Command', command !== undefined && block(String(command), wholeUrl)],
      ['Command', argv !== undefined && json(argv, wholeUrl)],
    ],
    rest,
  };
}

function readMcp({ target, tool, arguments: given, ...others }: JsonObject, wholeUrl?: string): PayloadRows {
  const { rows, rest } = readCommand(others, wholeUrl);
  return {
    rows: [
      ['MCP server', target === undefined ? 'Started in a sandbox' : line(String(target))],
      ...rows,
      ['Tool', tool !== undefined && text(String(tool))],
      ['Arguments', given !== undefined && !isEmpty(given) && fieldsView(given, wholeUrl)],
    ],
    rest,
  };
}

const READERS: Record<string, (payload: JsonObject, wholeUrl?: string) => PayloadRows> = {
  http: readHttp,
  sql: readSql,
  mcp: readMcp,
  shell: readCommand,
};

/** What one route of a request sends, and where. `wholeUrl` serves the JSON that holds any value cut here. */
export function actionView(route: JsonObject, wholeUrl?: string): Html {
  const { actionType, actionPayload, environment, compensates, preconditions, expectedEvidence, recovery } =
    route;
  const payload = objectOf(actionPayload);
  const { rows, rest } = READERS[String(actionType)]?.(payload, wholeUrl) ?? {
    rows: [['Action', line(String(actionType))]],
    rest: payload,
  };
  const others = Object.entries(rest).filter(([, value]) => !isEmpty(value));
  const checks = Object.entries({ preconditions, expectedEvidence, recovery }).filter(
    ([, value]) => !isEmpty(value),
  );
  return html`${facts([
    ...rows,
    ...others.map(([name, value]): Row => [line(name), valueView(value, wholeUrl)]),
    ['Environment', !isEmpty(environment) && json(environment, wholeUrl)],
    ['Undoes', compensates !== undefined && line(String(compensates), 300)],
  ])}${
    checks.length > 0 &&
    html`<details><summary>Checks and recovery, which may also run</summary>${json(Object.fromEntries(checks), wholeUrl)}</details>`
  }`;
}

/** Every route of a request: its one action, a capability's alternatives, or a capability's steps and their undos. */
export function routesView(routes: JsonObject[], wholeUrl?: string): Content {
  const stepOf = (route: JsonObject): CapabilityUse['step'] => capabilityOf(route)?.step;
  const hasAlternatives = routes.length > 1 && routes.every((route) => !stepOf(route));
  const views = routes.map((route, index) => {
    const step = stepOf(route);
    const name = step?.name ?? capabilityOf(route)?.route?.name;
    const kind = step ? (step.isUndo ? 'Undo of' : `Step ${index + 1}:`) : 'Route:';
    return [name !== undefined && html`<h3>${kind} ${line(name)}</h3>`, actionView(route, wholeUrl)];
  });
  return [
    hasAlternatives &&
      html`<p class="muted">Writ takes one of these routes. It tries another only if the first had no effect.</p>`,
    views,
  ];
}

/** Whether the request's effect can be undone, in a sentence. */
export function undoView(routes: JsonObject[]): Content {
  const forward = routes.filter((route) => !capabilityOf(route)?.step?.isUndo);
  const without = forward.filter((route) => !objectOf(route.recovery).compensation);
  if (without.length === forward.length)
    return html`<strong>No.</strong> The request records no way to undo it.`;
  if (without.length === 0)
    return html`<strong>Yes.</strong> The request records an undo, which policy judges when someone starts it.`;
  const names = without.map((route) => (capabilityOf(route)?.step ?? capabilityOf(route)?.route)?.name);
  return html`<strong>Only in part.</strong> There is no undo for ${line(names.join(', '), 600)}.`;
}
