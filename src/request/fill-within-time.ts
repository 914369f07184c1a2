import { offload } from '../shared/threads/offload.js';
import { fillAction, fillCheck, fillExpectations, resolvePlaceholders } from './placeholders.js';

// Placeholders are filled under a time limit, because a caller's JSONPath may hold slow filters and regular
// expressions.
const options = {
  moduleUrl: import.meta.url,
  overLimit: {
    code: 'evidence_unavailable',
    subject: 'Filling the placeholders',
    advice: 'Simplify their JSONPaths.',
  },
} as const;

export const fillActionWithinTime = offload(fillAction, options);
export const fillCheckWithinTime = offload(fillCheck, options);
export const resolvePlaceholdersWithinTime = offload(resolvePlaceholders, options);
export const fillExpectationsWithinTime = offload(fillExpectations, options);
