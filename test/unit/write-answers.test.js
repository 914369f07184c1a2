import { expect, test } from 'vitest';
import { isUnclearStatus, resendDeadline } from '../../dist/shared/network/write-answers.js';

const STATUSES = [200, 302, 400, 408, 409, 429, 499, 500, 504];

test('a server error or a timeout leaves the effect of a write open', () => {
  expect(STATUSES.filter((status) => isUnclearStatus(status))).toEqual([408, 499, 500, 504]);
});

test('a conflict leaves the effect open only under an idempotency key', () => {
  expect(isUnclearStatus(409, {})).toBe(false);
  expect(isUnclearStatus(409, { idempotency: { header: 'Idempotency-Key', windowMs: 1 } })).toBe(true);
});

test("resends stop a tenth before the key's window closes, and at most a minute before", () => {
  expect(resendDeadline(1000, 10_000)).toBe(10_000);
  expect(resendDeadline(0, 3_600_000)).toBe(3_540_000);
});
