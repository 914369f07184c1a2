import type { ActionType, ResultOf } from '../channels/actions.js';
import type { RequestType } from '../request/drafts.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';

export type { FileFacts } from '../channels/files/action.js';

/** What a secret did to a result: it was replaced with `*`, or the content that holds it was left out. */
type Secrecy = { masked?: true; withheld?: true };

/** An action type declares its usual fields, and its docs list the rarer ones. Some types declare only "any JSON". */
type Result<Fields> = string extends keyof Fields ? Fields : Fields & Secrecy & Record<string, unknown>;

/** `result` is absent when nothing ran. */
export type ObservationOf<Type extends RequestType> = Omit<Observation, 'result'> & {
  result?: Type extends ActionType ? Result<ResultOf<Type>> : JsonObject;
};
