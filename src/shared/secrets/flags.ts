import { isObject } from '../json.js';

/** Whether a result, a stream or a check is flagged as masked. */
export const isMasked = (value: unknown): boolean => isObject(value) && value.masked === true;
