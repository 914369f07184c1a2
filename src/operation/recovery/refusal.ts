import { setTimeout as sleep } from 'node:timers/promises';
import { destinationOf } from '../../channels/actions.js';
import type { Outcome } from '../../shared/outcome.js';
import { canLookupProve, readLookup } from '../checks/lookup.js';
import { networkContextOf } from '../network.js';
import type { Step } from '../step.js';

/** The target's `settleMs`: how long after a connection closes the target may still apply its request. */
export function settleMsOf(step: Step): number | undefined {
  const target = destinationOf(step.request, networkContextOf(step))?.target;
  return target && 'settleMs' in target ? target.settleMs : undefined;
}

/** Checks a refused write with the lookup, because a target may apply a write and still answer with an error. */
export async function checkRefusal(given: Step, outcome: Outcome): Promise<Outcome> {
  const { request, ledger, operation, timeouts, interrupted } = given;
  const { lookup } = request.recovery;
  if (!lookup || outcome.effect !== 'none' || outcome.basis !== 'reported') return outcome;
  if (!canLookupProve((await ledger.operations.get(operation.key)).baseline)) return outcome;
  // Ignore the cancel signal from here on: even after a cancel, Writ must find out whether the effect
  // happened.
  const step = { ...given, cancelled: new AbortController().signal };
  let { reading, found } = await readLookup(step, lookup);
  const settleMs = settleMsOf(step) ?? 0;
  // Wait for settleMs and read again only if the wait is short, because refusals are common and the caller is
  // waiting. Without the wait, "no effect" rests on the target's word, so its basis stays `reported`.
  const canWaitToSettle = settleMs === 0 || (settleMs <= timeouts.answerWithinMs && !outcome.isTransient);
  if (reading.verdict !== 'present' && settleMs > 0 && canWaitToSettle) {
    await sleep(settleMs, undefined, { signal: interrupted });
    ({ reading, found } = await readLookup(step, lookup));
  }
  const { summary, answers, reports } = outcome;
  if (reading.verdict === 'present') {
    const applied = { effect: 'applied', basis: 'observed', ranToEnd: true } as const;
    return {
      ...applied,
      summary: `${summary}, but the lookup found its effect`,
      result: found,
      answers,
      reports,
    };
  }
  return reading.verdict === 'absent' && canWaitToSettle
    ? { ...outcome, basis: 'observed', summary: `${summary}, and the lookup shows no effect` }
    : outcome;
}
