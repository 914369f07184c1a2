import { expect, test } from 'vitest';
import { STATES, TRANSITIONS } from '../../dist/stores/ledger/operations/states.js';

/** The events that need proof that the earlier attempt had no effect. */
const AFTER_PROOF = ['retry', 'reroute', 'startOver'];

function reachable(from, withoutEvents = []) {
  const tables = Object.entries(TRANSITIONS).filter(([event]) => !withoutEvents.includes(event));
  const seen = new Set([from]);
  for (const state of seen) for (const [, next] of tables) if (next[state]) seen.add(next[state]);
  return STATES.filter((state) => seen.has(state));
}

test('the usual events lead from admission to expiry', () => {
  const path = ['pending'];
  for (const event of ['claim', 'start', 'send', 'answer', 'save', 'finish', 'release', 'expire'])
    path.push(TRANSITIONS[event][path.at(-1)]);
  expect(path.join(' ')).toBe('pending pending started sent answered saved finished released expired');
});

test('every state can be reached, and none is a dead end before expiry', () => {
  expect(reachable('pending')).toEqual(STATES);
  for (const state of STATES) expect(reachable(state)).toContain('expired');
});

test('a sent action cannot be claimed, started, sent or requeued again without proof of no effect', () => {
  for (const state of reachable('sent', AFTER_PROOF))
    for (const event of ['claim', 'start', 'send', 'requeue'])
      expect(TRANSITIONS[event][state], `${event} from ${state}`).toBeUndefined();
});

test('nothing finishes or is released unless it was saved', () => {
  expect(reachable('pending', ['save'])).toEqual(['pending', 'started', 'sent', 'answered', 'in_doubt']);
});

test('a doubt ends only by a resolution or by proof of no effect', () => {
  const closing = ['resolve', 'resolveWithOutput', 'startOver'];
  expect(reachable('in_doubt', closing)).toEqual(['in_doubt', 'in_doubt_saved']);
});

test('a resolution that brings output has to be saved again', () => {
  expect(TRANSITIONS.resolve.in_doubt_saved).toBe('saved');
  expect(TRANSITIONS.resolveWithOutput.in_doubt_saved).toBe('answered');
});

test('a finished operation never reopens', () => {
  expect(reachable('finished')).toEqual(['finished', 'released', 'expired']);
});
