import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import * as declared from '../../dist/channels/action-types.js';
import {
  actionTypes,
  actionTypesWith,
  needsOfAction,
  policyFactsOf,
  routeKindOf,
} from '../../dist/channels/actions.js';

const declarations = { ...declared };

const actionOf = (actionType, payload) => ({
  actionType,
  actionPayload: declarations[actionType].payload.parse(payload),
});

test.each(actionTypes)('%s has a channel that is written against its own declaration', async (type) => {
  const { channel } = await import(`../../dist/channels/${type}/channel.js`);
  expect(channel.action).toBe(declarations[type]);
  expect((await channel.implementationFor({})).perform).toBeTypeOf('function');
});

test('every folder that declares an action type is listed', () => {
  const declared = readdirSync(new URL('../../src/channels', import.meta.url), { recursive: true }).flatMap(
    (path) => /^([^/]+)\/action\.ts$/.exec(path)?.[1] ?? [],
  );
  expect(declared.sort()).toEqual([...actionTypes].sort());
});

test('a person is only a route, and what manages an environment is only a request', () => {
  expect(actionTypesWith('route-only')).toEqual(['person']);
  expect(actionTypesWith('request-only').sort()).toEqual(['environment', 'process', 'template', 'verify']);
});

test.each([
  ['shell', { argv: ['rm', '-rf', 'my files'] }, { command: "rm -rf 'my files'" }],
  ['ssh', { target: 'box', command: 'uptime' }, { command: 'uptime' }],
  ['mcp', { command: 'serve', tool: 'list' }, { command: 'serve' }],
  ['mcp', { target: 'crm', tool: 'list' }, {}],
  ['sql', { target: 'db', query: ['SELECT 1', { query: 'SELECT 2' }] }, { command: 'SELECT 1;\nSELECT 2' }],
  ['code', { language: 'python', source: 'print(1)' }, { command: 'print(1)' }],
  ['template', { name: 'base', setup: ['npm ci', 'npm test'] }, { command: 'npm ci\nnpm test' }],
  ['process', { op: 'write', operationId: 'repl', input: 'exit' }, { command: 'exit' }],
  ['desktop', { steps: [{ launch: 'xterm' }, { wait: 1 }, { type: 'ls' }] }, { command: 'xterm\nls' }],
  ['http', { url: 'https://shop.example//admin/./users?all' }, { path: '/admin/users' }],
])('policy sees the program text or the path of %s %j', (type, payload, facts) => {
  expect(policyFactsOf(actionOf(type, payload))).toEqual(facts);
});

test.each([
  ['http', { url: 'https://shop.example/' }, 'structured'],
  ['ssh', { target: 'box', command: 'uptime' }, 'shell'],
  ['browser', { steps: [{ click: '#buy' }] }, 'dom'],
  ['browser', { steps: [{ click: { x: 1, y: 1 } }] }, 'visual'],
  ['person', { instructions: 'Call the shop' }, 'person'],
])('as a route, %s %j ranks as %s', (type, payload, kind) => {
  expect(routeKindOf(actionOf(type, payload))).toBe(kind);
});

test('an MCP call needs a sandbox only for a server that Writ starts', () => {
  expect(needsOfAction(actionOf('mcp', { command: 'serve', tool: 'list' })).sandbox).toBe('write');
  expect(needsOfAction(actionOf('mcp', { target: 'crm', tool: 'list' })).sandbox).toBe(false);
});
