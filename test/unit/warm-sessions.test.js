import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { WarmSessions } from '../../dist/channels/mcp/warm-sessions.js';

const MINUTE_MS = 60_000;
let [sessions, ended] = [];
beforeEach(() => {
  vi.useFakeTimers();
  [sessions, ended] = [new WarmSessions(), []];
});
afterEach(() => vi.useRealTimers());

const call = (tenant, subject, work) =>
  sessions.use({ tenant, subject }, 'tracker', async (slot) => {
    slot.session ??= { end: async () => void ended.push(`${tenant}/${subject}`) };
    await work;
  });

test('a session ends 30 minutes after its last call, and never during a call', async () => {
  await Promise.all([call('a', 'idle'), call('a', 'used')]);
  void call('a', 'busy', new Promise(() => {}));
  await vi.advanceTimersByTimeAsync(29 * MINUTE_MS);
  await Promise.all([call('a', 'used'), call('a', 'busy')]);
  await vi.advanceTimersByTimeAsync(2 * MINUTE_MS);
  expect(ended).toEqual(['a/idle']);
  await vi.advanceTimersByTimeAsync(60 * MINUTE_MS);
  expect(ended).toEqual(['a/idle', 'a/used']);
});

test("a tenant's 101st session ends its own least recently used idle one", async () => {
  await call('other', 'first');
  void call('a', 'busy', new Promise(() => {}));
  for (let count = 0; count < 99; count++) await call('a', count);
  await call('a', 0);
  expect(ended).toEqual([]);
  await call('a', 'one more');
  expect(ended).toEqual(['a/1']);
});

test('a worker keeps at most 1000 sessions', async () => {
  for (let count = 0; count < 1002; count++) await call(count, 'agent');
  expect(ended).toEqual(['0/agent', '1/agent']);
});
