import type { Problem } from '../../sandboxes/diagnosis.js';

/** The result of one check of `writ doctor`. */
export interface Finding {
  name: string;
  details: string[];
  problems: Problem[];
}
