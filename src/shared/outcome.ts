import { type Failure, WritError } from './errors.js';
import type { JsonObject } from './json.js';
import type { Effect, StreamName } from './observation.js';
import type { Usage } from './record.js';

/** How an action ended, by its own account. It never verifies anything. */
export interface Outcome {
  effect: Effect;
  summary: string;
  /** False when the action was stopped or never began. Evidence is then not read. */
  ranToEnd: boolean;
  result?: JsonObject;
  error?: Failure;
  usage?: Usage;
  /** Output on the host that the result points to, and that must be saved. */
  spooled?: { process: string; streams: StreamName[] };
}

export function neverStarted(error: WritError): Outcome {
  return { effect: 'none', summary: 'Nothing ran', ranToEnd: false, error: error.failure };
}

export function cancelledBeforeStart(): WritError {
  return new WritError('cancelled', 'It was cancelled before it started. Send a new operationId to run it.');
}
