export { environment } from './environment.js';
export { execution } from './execution.js';
export { reconciliation } from './reconciliation.js';
export { saga } from './saga.js';
export { sweep } from './sweep.js';
