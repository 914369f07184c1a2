import { untruthsIn } from '../support/workloads.js';

/** What a caller without Writ knows at its end, in the fields of an Observation. */
export const plainWords = {
  succeeded: { status: 'completed', effect: 'applied', effectBasis: 'reported' },
  gaveUp: { status: 'unknown', effect: 'unknown', error: { code: 'gave_up' } },
};

/** A run fails unless each of these is zero with Writ. */
const FAILING = ['duplicates', 'falseVerified', 'wrongObserved', 'wrongReported', 'secondsLost', 'hung'];

export const isSuccess = ({ status }) => ['completed', 'verified'].includes(status);
export const isOpen = ({ status }) => ['unknown', 'running'].includes(status);
export const sum = (scores, measure) => scores.reduce((total, score) => total + score[measure], 0);
export const failuresOf = (scores) => FAILING.filter((measure) => sum(scores, measure) > 0);

/** Scores one operation. For each write that was asked for, it takes the caller's last word and the target's count. */
export function scoreOf(words, effects) {
  const untruths = words.map((word, at) => ({ ...word, ...untruthsIn(word, effects[at] ?? 0) }));
  const wrongObserved = sum(
    untruths.filter(({ effectBasis }) => effectBasis === 'observed'),
    'wrongEffect',
  );
  const second = words[1];
  const isSecondHad = effects[1] > 0;
  const isUnknown = words.some(isOpen);
  return {
    operations: 1,
    resolved: Number(!isUnknown),
    unknown: Number(isUnknown),
    hung: Number(words.some(({ status }) => status === 'running')),
    duplicates: sum(untruths, 'duplicates'),
    falseVerified: sum(untruths, 'falseVerified'),
    wrongObserved,
    wrongReported: sum(untruths, 'wrongEffect') - wrongObserved,
    secondsAsked: Number(second !== undefined),
    secondsHad: Number(isSecondHad),
    secondsLost: Number(second !== undefined && !isSecondHad && (isSuccess(second) || !second.error)),
  };
}
