import { expect, test } from 'vitest';
import { questionOf } from '../../dist/client/adapters/mcp/approval-question.js';
import { summaryOf } from '../../dist/policy/describe-call.js';

const useOf = (step) => ({ name: 'trip', input: { nights: 3 }, step });

test('the undo of a call with steps is not listed as the call itself', () => {
  const actionOf = (step) => summaryOf({ sent: {}, request: {} }, useOf(step)).action;
  expect(actionOf({ name: 'flight' })).toBe('trip');
  expect(actionOf({ name: 'flight', isUndo: true })).toBe('undo of trip');
});

test("a question in an MCP client tells a step from the step's undo", () => {
  const routeOf = (method, step) => ({
    actionType: 'http',
    actionPayload: { method },
    capability: useOf(step),
  });
  const { message } = questionOf({
    summary: { action: 'trip', input: 'nights=3' },
    identity: { subject: 'agent' },
    grant: { targets: ['shop'], scopes: [], risk: 'high' },
    reasons: [],
    routes: [routeOf('POST', { name: 'flight' }), routeOf('DELETE', { name: 'flight', isUndo: true })],
    url: 'http://localhost/console/approvals/ap-1',
  });
  expect(message).toMatch(/"step": "flight".*POST.*"undoOfStep": "flight".*DELETE/s);
});
