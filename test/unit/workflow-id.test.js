import { expect, test } from 'vitest';
import {
  environmentTimerId,
  isSubmissionOf,
  reconciliationId,
  sagaId,
  submissionWorkflowId,
  withoutSandboxSuffix,
  workflowIdPrefixOf,
} from '../../dist/shared/temporal-names.js';

const idOf = (operationId) => submissionWorkflowId('acme', operationId, 'f'.repeat(64), '1'.repeat(24));
const SUFFIX = `/${'f'.repeat(16)}/${'1'.repeat(24)}`;

test('a workflow id shows its tenant and operationId', () => {
  expect(idOf('order-1')).toBe(`acme/order-1${SUFFIX}`);
});

test("a long operationId is cut between characters, so that the id fits Temporal's limit", () => {
  const id = idOf('😀'.repeat(200));
  expect(Buffer.byteLength(id)).toBeLessThanOrEqual(255);
  expect([id.isWellFormed(), id.endsWith(SUFFIX), isSubmissionOf('acme', id)]).toEqual([true, true, true]);
});

test("another tenant's id, or an id that a caller chose, is not a tenant's submission", () => {
  expect(isSubmissionOf('acm', idOf('order-1'))).toBe(false);
  expect(isSubmissionOf('acme', 'acme/order-1')).toBe(false);
});

test("the ids of an operation's other workflows show its id and fit, and earlier operations keep theirs", () => {
  const key = 'a'.repeat(24);
  const idsOf = (operation) => [
    reconciliationId(operation),
    sagaId(operation),
    environmentTimerId(operation, `${key}-s0000`),
  ];
  const named = (operationId) => ({ key, workflowIdPrefix: workflowIdPrefixOf('acme', operationId) });
  const earlier = [`reconciliation/${key}`, `saga/${key}`, `environment/${key}-s0000`];
  expect(idsOf({ key })).toEqual(earlier);
  expect(withoutSandboxSuffix(earlier[2])).toBe(environmentTimerId({ key }));
  expect(idsOf(named('order\u202e-1'))).toEqual(earlier.map((id) => `acme/order[U+202E]-1/${id}`));
  for (const id of idsOf(named('😀'.repeat(200)))) expect(Buffer.byteLength(id)).toBeLessThanOrEqual(255);
});
