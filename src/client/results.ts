import type { ActionType, ResultOf } from '../channels/actions.js';
import type { RequestType } from '../request/drafts.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';

export type { FileFacts, SearchMatch } from '../channels/files/action.js';

/**
 * Set when a result contained a secret: `masked` if it was replaced with `*`, `withheld` if the content was
 * left out.
 */
type RedactionFlags = { masked?: true; withheld?: true };

/**
 * An action's result: the fields that its type declares, plus any others. A type that declares an arbitrary
 * JSON object is left as it is.
 */
type Result<Fields> = string extends keyof Fields
  ? Fields
  : Fields & RedactionFlags & Record<string, unknown>;

/** The Observation of one action type, with a typed `result`. `result` is absent when nothing ran. */
export type ObservationOf<Type extends RequestType> = Omit<Observation, 'result'> & {
  result?: Type extends ActionType ? Result<ResultOf<Type>> : JsonObject;
};
