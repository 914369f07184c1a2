import { defineSignal, setHandler, sleep } from '@temporalio/workflow';
import * as writ from '../../dist/workflows/index.js';

/** Stands for another version of Writ: on a signal it starts a timer, which today's workflow never would. */
export function execution(input) {
  setHandler(defineSignal('diverge'), () => sleep('1h'));
  return writ.execution(input);
}

export { parent } from '../upgrade/parent-workflow.js';
