import type { ErrorCode } from './errors.js';
import type { Observation, Phase } from './observation.js';
import type { OperationRecord } from './record.js';

const phaseOf: Partial<Record<ErrorCode, Phase>> = {
  provision_failed: 'prepare',
  volume_in_use: 'prepare',
  artifact_limit: 'persist',
  evidence_failed: 'verify',
  evidence_unavailable: 'verify',
};

/**
 * The phase in which an operation first went wrong, if any. A write that got no clear answer counts as going
 * wrong, even if its outcome was found later.
 */
export function firstWrongPhase(
  { error, recovery }: Observation,
  hasStarted: boolean,
  timeline: OperationRecord['timeline'],
): Phase | undefined {
  if (!error && !recovery) return undefined;
  const taken = timeline.map(({ phase }) => phase);
  const usual = !recovery && error && phaseOf[error.code];
  if (usual && taken.includes(usual)) return usual;
  if (hasStarted && taken.includes('execute')) return 'execute';
  return taken.findLast((phase) => ['admit', 'prepare', 'execute'].includes(phase));
}
