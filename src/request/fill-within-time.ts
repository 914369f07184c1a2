import { offload } from '../shared/threads/offload.js';
import { fillAction, fillCheck, fillExpectations } from './placeholders.js';

// A caller's placeholder is a JSONPath, which may hold filters and regular expressions.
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
export const fillExpectationsWithinTime = offload(fillExpectations, options);
