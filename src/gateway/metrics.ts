import pLimit from 'p-limit';
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import { concernKinds } from '../shared/report.js';
import { timeIn } from '../stores/ledger/database/tables.js';
import type { Ledger } from '../stores/ledger/ledger.js';

/**
 * Each scrape also reads the operations that finished this long before the previous scrape. It could
 * otherwise miss some: `finishedAt` is set before the row is committed, and by another machine's clock.
 */
const OVERLAP_MS = 60_000;
const SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800];

/**
 * Returns a function that renders the Prometheus metrics. Apart from the process metrics, all come from the
 * ledger, so any gateway reports on the whole installation.
 */
export function createMetrics({ statistics, hosts }: Ledger, startedAt: string): () => Promise<string> {
  const registry = new Registry();
  const registers = [registry];
  collectDefaultMetrics({ register: registry });
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name: `writ_${name}`, help, labelNames, registers });
  const histogram = (name: string, help: string): Histogram =>
    new Histogram({ name: `writ_${name}_seconds`, help, buckets: SECONDS, registers });
  const ended = new Counter({
    name: 'writ_operations_total',
    help: 'Operations that have ended',
    labelNames: ['action', 'risk', 'status'],
    registers,
  });
  const blocked = new Counter({
    name: 'writ_blocked_requests_total',
    help: 'Requests that the proxy refused',
    registers,
  });
  const duration = histogram('operation', 'From admission to the end');
  const ready = histogram('ready', 'From admission until a new sandbox was ready');
  const cancel = histogram('cancel', 'From a cancel to the recorded end');
  const load = {
    running: gauge('operations_running', 'Operations that hold a slot on a host'),
    queued: gauge('operations_queued', 'Operations that wait for a slot'),
    environments: gauge('environments', 'Live environments'),
    approvals: gauge('approvals_pending', 'Approvals that wait for a person'),
  };
  const meanings = {
    unknown: 'operations whose outcome is unknown',
    unsaved: 'operations whose files are not saved yet',
    residual: 'sandboxes that should be gone',
  };
  const concerns = concernKinds.map((kind) => ({
    kind,
    count: gauge(kind, `The number of ${meanings[kind]}`),
    age: gauge(`${kind}_oldest_seconds`, `The age of the oldest of the ${meanings[kind]}`),
  }));
  const strays = gauge('stray_sandboxes', 'Sandboxes that the ledger does not know');
  const hostStates = gauge('hosts', 'Hosts, by state', 'state');

  let since = startedAt;
  /** The keys of operations that are already counted and that the next scrape will read again. */
  let countedKeys = new Set<string>();
  async function countFinished(): Promise<void> {
    const nextSince = timeIn(-OVERLAP_MS);
    const recentKeys = new Set<string>();
    for await (const sample of statistics.finishedSince(since)) {
      const { key, actionType, risk, status, createdAt, finishedAt, readyMs, cancelMs } = sample;
      if (!finishedAt) continue;
      if (finishedAt >= nextSince) recentKeys.add(key);
      if (countedKeys.has(key)) continue;
      countedKeys.add(key);
      ended.inc({ action: actionType, risk, status });
      blocked.inc(sample.blocked.length);
      duration.observe((Date.parse(finishedAt) - Date.parse(createdAt)) / 1000);
      if (readyMs !== undefined) ready.observe(readyMs / 1000);
      if (cancelMs !== undefined) cancel.observe(cancelMs / 1000);
    }
    if (nextSince > since) since = nextSince;
    countedKeys = recentKeys;
  }

  const oneAtATime = pLimit(1);
  return () =>
    oneAtATime(async () => {
      await countFinished();
      for (const [name, value] of Object.entries(await statistics.load()))
        load[name as keyof typeof load].set(value);
      const open = await statistics.concerns();
      for (const { kind, count, age } of concerns) {
        const all = open.filter((one) => one.kind === kind);
        count.set(all.length);
        age.set(all[0] ? (Date.now() - Date.parse(all[0].since)) / 1000 : 0);
      }
      strays.set(await statistics.straySandboxes());
      const all = await hosts.all();
      for (const state of ['up', 'away', 'lost'])
        hostStates.set({ state }, all.filter((host) => host.state === state).length);
      return registry.metrics();
    });
}
