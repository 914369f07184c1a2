import { expect, test } from 'vitest';
import { makeReport } from '../../dist/gateway/report.js';

const window = { since: '2026-01-01T00:00:00.000Z', until: '2026-01-01T01:00:00.000Z' };

function reportOf(samples, prices = {}) {
  const defaults = {
    tenant: 'a',
    risk: 'low',
    status: 'verified',
    createdAt: window.since,
    blocked: [],
    egressBytes: 0,
    artifactBytes: 0,
  };
  const statistics = {
    createdIn: () => samples.map((sample) => ({ ...defaults, ...sample })),
    concerns: async () => [],
    straySandboxes: async () => 0,
  };
  return makeReport(statistics, window, prices);
}

test('the verified rate leaves out running and rejected operations, and the cost leaves out none', async () => {
  const samples = ['verified', 'failed', 'running', 'rejected'].map((status) => ({ status }));
  const { total } = await reportOf(samples, { operation: 2 });
  expect(total).toMatchObject({ operations: 4, verifiedRate: 0.5, cost: 8, costPerVerified: 8 });
});

test('without prices there is no cost', async () => {
  expect((await reportOf([{}])).total.cost).toBeUndefined();
});

test('percentiles are by nearest rank, in numeric order', async () => {
  const samples = Array.from({ length: 20 }, (_, at) => ({ readyMs: 20 - at }));
  expect((await reportOf(samples)).total.readyMs).toEqual({ p50: 10, p95: 19, count: 20 });
});

test('an operation is counted in the bucket in which it was created', async () => {
  const { bucketMs, buckets } = await reportOf([{ createdAt: '2026-01-01T00:59:59.999Z' }]);
  expect([bucketMs, buckets.length, buckets.at(-1).operations]).toEqual([60_000, 60, 1]);
});
