import { WritError } from '../shared/errors.js';
import type { Json } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { cancelledBeforeStart, neverStarted, type Outcome } from '../shared/outcome.js';
import { artifactUri } from '../stores/artifacts/artifacts.js';
import type { ChannelContext } from './channels/channel.js';
import { channelOf } from './channels/index.js';
import { failureOf, runChecks } from './checks/run-checks.js';
import { networkAgainFor, networkFor, withNetwork } from './network.js';
import { prepare } from './prepare.js';
import type { ProcessSetup } from './sandboxes/provider.js';
import { resolveContent, type Step } from './step.js';

/** Performs the action, or finds out how an earlier run of this step did. Safe to run again at any point. */
export async function execute(step: Step): Promise<void> {
  const { operations, transitions } = step.ledger;
  const { key } = step.operation;
  await prepare(step);
  await transitions.enter(key, 'execute');
  for (;;) {
    const { outcome, armedAt, round, note = null } = await operations.get(key);
    if (outcome) return;
    if (armedAt) await recover(step, round, note);
    else if (await transitions.claim(key, round)) await perform(step, round + 1);
  }
}

async function recover(step: Step, round: number, note: Json): Promise<void> {
  const { request, operation, ledger } = step;
  const found = await withNetwork(networkAgainFor(step), ({ setup }) =>
    channelOf(request).recover(request.actionPayload, note, contextFor(step, round, setup)),
  );
  if (found === 'never_sent') await ledger.transitions.disarm(operation.key, round);
  else await ledger.transitions.recordOutcome(operation.key, round, found);
}

async function perform(step: Step, round: number): Promise<void> {
  const { request, operation, ledger } = step;
  let outcome: Outcome;
  try {
    await readPreconditions(step, round);
    outcome = await withNetwork(networkFor(step, request, step.sandbox, 'action'), ({ setup }) =>
      channelOf(request).perform(request.actionPayload, contextFor(step, round, setup)),
    );
  } catch (error) {
    // Once armed, only `recover` may say what happened.
    const { armedAt } = await ledger.operations.get(operation.key);
    const isFinal = error instanceof WritError && error.code !== 'store_unavailable' && !armedAt;
    if (!isFinal) throw error;
    outcome = neverStarted(error);
  }
  await ledger.transitions.recordOutcome(operation.key, round, outcome);
}

async function readPreconditions(step: Step, round: number): Promise<void> {
  await assertMayStart(step);
  if (step.request.preconditions.length === 0) return;
  const results = await runChecks(step, step.request.preconditions);
  if (step.cancelled.aborted) throw cancelledBeforeStart();
  await step.ledger.transitions.recordPreconditions(step.operation.key, round, results);
  const failure = failureOf(results, 'precondition_failed');
  if (failure) throw new WritError(failure.code, failure.message);
}

/** Reads the ledger afresh: the ticket may have been renewed or revoked since admission. */
async function assertMayStart({ ledger, tickets, operation }: Step): Promise<void> {
  const { cancelRequestedAt, ticket } = await ledger.operations.get(operation.key);
  if (cancelRequestedAt) throw cancelledBeforeStart();
  await tickets.assertLive(ticket);
}

function contextFor(step: Step, round: number, setup: ProcessSetup): ChannelContext {
  const { operation, request, sandbox, cancelled, interrupted, ledger, known } = step;
  return {
    sandbox,
    setup,
    known,
    attempt: `round-${round}`,
    timeoutMs: request.timeoutMs,
    previewBytes: limits.previewBytes,
    cancelled,
    interrupted,
    content: (given) => resolveContent(step, given),
    async arm(note) {
      await assertMayStart(step);
      if (await ledger.transitions.arm(operation.key, round, note)) return;
      await assertMayStart(step);
      throw new Error(`Round ${round} was fenced by a later claim`);
    },
    output: {
      uri: (stream) => artifactUri(operation.tenant, operation.key, 'output', stream),
      publish: (stream, offset, bytes) => ledger.liveOutput.append(operation.key, stream, offset, bytes),
    },
  };
}
