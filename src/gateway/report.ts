import {
  concernKinds,
  type Figures,
  type Prices,
  type Report,
  type ReportWindow,
  type Spread,
} from '../shared/report.js';
import { now } from '../stores/ledger/database/tables.js';
import type { Sample, Statistics } from '../stores/ledger/tenants/statistics.js';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const GB = 1e9;
const BUCKET_WIDTHS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY];
const MAX = { buckets: 60, concerns: 100, blockedHosts: 20 };

function percentilesOf(values: number[]): Spread | undefined {
  if (values.length === 0) return undefined;
  const sorted = Float64Array.from(values).sort();
  const percentile = (share: number): number => sorted[Math.ceil(share * sorted.length) - 1] ?? 0;
  return { p50: percentile(0.5), p95: percentile(0.95), count: sorted.length };
}

/** The cost of one operation at the configured prices, or undefined if no price is set. */
function costOf({ usage, egressBytes, artifactBytes }: Sample, prices: Prices): number | undefined {
  const amounts = {
    operation: 1,
    cpuHour: (usage?.cpuMs ?? 0) / HOUR,
    memoryGbHour: ((usage?.peakMemoryBytes ?? 0) / GB) * ((usage?.wallMs ?? 0) / HOUR),
    egressGb: egressBytes / GB,
    artifactGb: artifactBytes / GB,
  };
  const priced = (Object.keys(amounts) as (keyof typeof amounts)[]).filter(
    (unit) => prices[unit] !== undefined,
  );
  return priced.length > 0
    ? priced.reduce((sum, unit) => sum + amounts[unit] * (prices[unit] ?? 0), 0)
    : undefined;
}

/** Accumulates the figures of one group of operations. */
class Tally {
  readonly #statuses: Figures['statuses'] = {};
  readonly #times = { readyMs: [] as number[], cancelMs: [] as number[] };
  #cost?: number;

  add(sample: Sample, cost?: number): void {
    this.#statuses[sample.status] = (this.#statuses[sample.status] ?? 0) + 1;
    for (const name of ['readyMs', 'cancelMs'] as const)
      if (sample[name] !== undefined) this.#times[name].push(sample[name]);
    if (cost !== undefined) this.#cost = (this.#cost ?? 0) + cost;
  }

  get figures(): Figures {
    const { verified = 0, running = 0, rejected = 0 } = this.#statuses;
    const operations = Object.values(this.#statuses).reduce((sum, count) => sum + count, 0);
    const ended = operations - running - rejected;
    return {
      statuses: this.#statuses,
      operations,
      cost: this.#cost,
      verifiedRate: ended > 0 ? verified / ended : undefined,
      readyMs: percentilesOf(this.#times.readyMs),
      cancelMs: percentilesOf(this.#times.cancelMs),
      costPerVerified: this.#cost !== undefined && verified > 0 ? this.#cost / verified : undefined,
    };
  }
}

class Groups extends Map<string, Tally> {
  of(name: string): Tally {
    const tally = this.get(name) ?? new Tally();
    this.set(name, tally);
    return tally;
  }

  get figures(): Report['tenants'] {
    return [...this]
      .map(([name, { figures }]) => ({ name, ...figures }))
      .sort((a, b) => b.operations - a.operations);
  }
}

/** Computes the figures of `writ report`: in total, over time, by tenant and by risk. */
export async function makeReport(
  statistics: Statistics,
  window: ReportWindow,
  prices: Prices,
): Promise<Report> {
  const since = Date.parse(window.since);
  const until = Date.parse(window.until);
  const minBucketMs = (until - since) / MAX.buckets;
  const bucketMs = BUCKET_WIDTHS.find((width) => width >= minBucketMs) ?? DAY * Math.ceil(minBucketMs / DAY);
  const first = since - (since % bucketMs);
  const buckets = Array.from({ length: Math.ceil((until - first) / bucketMs) }, () => new Tally());
  const total = new Tally();
  const tenants = new Groups();
  const risks = new Groups();
  const blocked = new Map<string, number>();
  for await (const sample of statistics.createdIn(window)) {
    const bucket = buckets[Math.floor((Date.parse(sample.createdAt) - first) / bucketMs)];
    const cost = costOf(sample, prices);
    for (const tally of [total, bucket, tenants.of(sample.tenant), risks.of(sample.risk)])
      tally?.add(sample, cost);
    for (const host of sample.blocked) blocked.set(host, (blocked.get(host) ?? 0) + 1);
  }
  const concerns = (await statistics.concerns()).filter(
    ({ tenant, risk }) =>
      (!window.tenant || tenant === window.tenant) && (!window.risk || risk === window.risk),
  );
  const ofKind = concernKinds.map((kind) => {
    const all = concerns.filter((one) => one.kind === kind);
    return [kind, { count: all.length, oldest: all.slice(0, MAX.concerns) }];
  });
  return {
    version: 1,
    window,
    madeAt: now(),
    currency: prices.currency,
    total: total.figures,
    bucketMs,
    buckets: buckets.map(({ figures }, at) => ({
      at: new Date(first + at * bucketMs).toISOString(),
      ...figures,
    })),
    tenants: tenants.figures,
    risks: risks.figures,
    concerns: Object.fromEntries(ofKind),
    straySandboxes: window.tenant ? undefined : await statistics.straySandboxes(),
    blockedHosts: [...blocked]
      .map(([host, requests]) => ({ host, requests }))
      .sort((a, b) => b.requests - a.requests)
      .slice(0, MAX.blockedHosts),
  };
}
