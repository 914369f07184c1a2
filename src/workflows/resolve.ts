import { ApplicationFailure, CancellationScope, defineUpdate, setHandler } from '@temporalio/workflow';
import { isObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import { RESOLUTION_EXAMPLE, RESOLVE_UPDATE } from '../shared/temporal-names.js';
import { awaitOutcome, localActivities } from './activities.js';

/** Rejects the usual mistakes before they enter the history. The `resolve` activity makes the full check. */
function validator(resolution: unknown): void {
  const { effect, reason } = isObject(resolution) ? resolution : { effect: undefined, reason: undefined };
  const hasEffect = effect === 'applied' || effect === 'partial' || effect === 'none';
  if (hasEffect && typeof reason === 'string' && reason.trim()) return;
  throw ApplicationFailure.nonRetryable(
    `A resolution needs an effect (applied, partial or none) and a reason. Send one such as ${RESOLUTION_EXAMPLE}`,
    'invalid_request',
  );
}

/** Handles the update by which a person says whether an `unknown` had its effect. The update returns the outcome. */
export function acceptResolutions(key: string, wake: () => void): void {
  setHandler(
    defineUpdate<Observation, [unknown]>(RESOLVE_UPDATE),
    (resolution) =>
      CancellationScope.nonCancellable(async () => {
        const refusal = await localActivities.resolve(key, resolution);
        if (refusal) throw ApplicationFailure.nonRetryable(refusal.message, refusal.code);
        wake();
        return awaitOutcome(key);
      }),
    { validator, description: `Says whether the action had its effect: ${RESOLUTION_EXAMPLE}` },
  );
}
