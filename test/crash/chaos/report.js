import { table } from '../../../dist/cli/print.js';
import { kindsByCaller } from './plan.js';
import { sum } from './score.js';

const total = (measure) => (scores) => String(sum(scores, measure));
const COLUMNS = {
  OPERATIONS: total('operations'),
  DUPLICATES: total('duplicates'),
  RESOLVED: total('resolved'),
  'LEFT UNKNOWN': total('unknown'),
  'SECONDS HAD': (scores) => `${sum(scores, 'secondsHad')} of ${sum(scores, 'secondsAsked')}`,
  'SECONDS LOST': total('secondsLost'),
  'FALSE VERIFIED': total('falseVerified'),
  'WRONG OBSERVED': total('wrongObserved'),
  'WRONG REPORTED': total('wrongReported'),
};
const row = (name, scores) => [name, ...Object.values(COLUMNS).map((cell) => cell(scores))];

/** A row for each side, then for each caller with Writ and without, then for each kind of write. */
export function tableOf(sides) {
  const groups = Object.keys(kindsByCaller).flatMap((caller) =>
    sides
      .filter(({ callers }) => callers[caller])
      .map(({ callers, scores }) => ({
        name: callers[caller].name,
        kinds: kindsByCaller[caller],
        scores: scores.filter(({ operation }) => operation.caller === caller),
      })),
  );
  const byKind = groups.flatMap(({ name, kinds, scores }) =>
    kinds.map((kind) =>
      row(
        `${name}: ${kind.name}`,
        scores.filter(({ operation }) => operation.kind === kind),
      ),
    ),
  );
  return table([
    ['', ...Object.keys(COLUMNS)],
    ...sides.map(({ name, scores }) => row(name, scores)),
    [],
    ...groups.map(({ name, scores }) => row(name, scores)),
    [],
    ...byKind,
  ]).join('\n');
}
