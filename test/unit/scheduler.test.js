import { expect, test } from 'vitest';
import { Scheduler } from '../../dist/scheduling/scheduler.js';

const host = (id) => ({ id, state: 'up', slots: 100, offers: [] });
const ago = (ms) => new Date(Date.now() - ms).toISOString();

/** How many of twenty operations of the tenant `flood` get a place at once. */
function placed({ hosts = ['a'], quota = { running: 64, queued: 1000 }, ...occupancy }) {
  const all = {
    running: [],
    recentlyPlaced: [],
    waitingTenants: [],
    activeTenants: ['flood', 'other'],
    ...occupancy,
  };
  const scheduler = new Scheduler(hosts.map(host), { tenant: quota, run: {}, tenants: {} }, all);
  return scheduler.placeAll(
    Array.from({ length: 20 }, (_, at) => ({ tenant: 'flood', runId: `r${at}`, requirements: {} })),
  ).length;
}
const afterOne = (times) => ({
  waitingTenants: ['flood'],
  recentlyPlaced: [{ tenant: 'flood', placedAt: ago(900), ...times }],
});

test.each([
  ['alone, all', { activeTenants: ['flood'], waitingTenants: ['flood'] }, 20],
  ['beside another, a burst', {}, 4],
  ['with a backlog, one for each host', { waitingTenants: ['flood'], hosts: ['a', 'b'] }, 2],
  ['none while its last is being prepared', afterOne({}), 0],
  ['the next once its last is well under way', afterOne({ startedAt: ago(800) }), 1],
  ['the next once its last has long ended', afterOne({ startedAt: ago(880), finishedAt: ago(850) }), 1],
  ['with a queue too short to wait in, its whole quota', { quota: { running: 10, queued: 2 } }, 10],
])('a tenant starts, %s', (_, situation, count) => expect(placed(situation)).toBe(count));
