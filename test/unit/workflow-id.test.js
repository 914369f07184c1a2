import { expect, test } from 'vitest';
import { isSubmissionOf, submissionWorkflowId } from '../../dist/shared/temporal-names.js';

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
