import type { Problem } from '../../sandboxes/diagnosis.js';

/** What `writ doctor` says of one part. */
export interface Finding {
  name: string;
  details: string[];
  problems: Problem[];
}
