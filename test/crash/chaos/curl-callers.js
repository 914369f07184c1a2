// Callers that run a script of curl with retries.

import { run } from '../../support/processes.js';
import { shell } from '../../support/stack.js';
import { lookupAt } from '../../support/targets/shop.js';
import { lastObservation, workflowOf } from './ledger.js';
import { isSuccess, plainWords } from './score.js';

const CURL = 'curl -sSf -m 4 --retry 3 --retry-all-errors --retry-delay 1';
/** Enough for every try of each request in a script. */
const SCRIPT_TIMEOUT_MS = 90_000;

/** Between two writes, a read tells the tally that the first has succeeded and the second begins. */
function scriptOf(origin, operation, { world, tally }) {
  const { id, writes } = operation;
  const order = `${CURL} ${origin}/orders -d '{"ref":"${id}"}'`;
  if (writes.length === 1) return order;
  world.shop.routes[`/second/${id}`] = (_, response) => {
    tally.beginWrite(operation, 1);
    response.end();
  };
  return `${order} && ${CURL} ${origin}/second/${id} && ${order}`;
}

/** A script that succeeded speaks for every write. The `effect` of any other may be that of its first alone. */
async function wordsOf(word, operation, tally) {
  if (isSuccess(word)) return operation.writes.map(() => word);
  const hasAskedAgain = (await tally.effectsOf(operation)).length > 1;
  return hasAskedAgain ? [word, { status: word.status, error: word.error }] : [word];
}

export function writCurl(parts) {
  const { stack, tally } = parts;
  return {
    name: 'Writ, sandboxed curl --retry',
    start(operation) {
      const { target } = operation.kind;
      const { absent, ...isThere } = lookupAt(target);
      return stack.client.submit(
        shell(scriptOf(`http://${target}.test`, operation, parts), {
          operationId: operation.id,
          environment: { network: { mode: 'allowlist', allow: [target] } },
          expectedEvidence: [isThere],
          timeoutMs: SCRIPT_TIMEOUT_MS,
        }),
      );
    },
    answer: ({ id }) => stack.client.get(id, '20s'),
    lastWords: async (operation) =>
      wordsOf(await lastObservation(stack, operation.id, operation.kind), operation, tally),
    workflowOf: ({ id }) => workflowOf(stack, id),
  };
}

export function plainCurl(parts) {
  const runs = new Map();
  const answer = async ({ id }) =>
    (await runs.get(id)).code === 0 ? plainWords.succeeded : plainWords.gaveUp;
  return {
    name: 'Plain curl --retry',
    start(operation) {
      const script = scriptOf(`http://${parts.world.shop.address}`, operation, parts);
      runs.set(operation.id, run(['sh', '-c', script], { env: { PATH: process.env.PATH } }));
    },
    answer,
    lastWords: async (operation) => wordsOf(await answer(operation), operation, parts.tally),
  };
}
