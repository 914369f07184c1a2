import { Hono } from 'hono';
import { z } from 'zod';
import { parseRequestWithinTime } from '../../request/parse-within-time.js';
import { hasCode, WritError } from '../../shared/errors.js';
import { identifier } from '../../shared/fields.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import { mayPrintMore, type Observation, rejection, statuses } from '../../shared/observation.js';
import type { OutputPage } from '../../shared/record.js';
import { submissionWorkflowId, summaryOf } from '../../shared/temporal-names.js';
import { validate } from '../../shared/validate.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import type { Verdict } from '../../stores/ledger/operations/submissions.js';
import { asAnswerTo, listingOf, observe, recordOf } from '../../stores/ledger/operations/views.js';
import { requireRole } from '../auth.js';
import type { Api, ApiContext, GatewayDependencies } from '../context.js';
import { engineUnavailable } from '../engine.js';
import { byteOffset, jsonBody, listLimit, queryOf, time, waitOf } from '../input.js';
import type { Intake } from '../intake.js';
import { markIfDuplicate, namedOperation, outcomeOf } from '../named-operation.js';
import { httpStatusOf } from '../problems.js';
import { passOnCancel } from '../stopping.js';

const VERDICT_WITHIN_MS = 30_000;
const TRACEPARENT = /^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/;

const listFilter = {
  status: z.enum(statuses).optional(),
  target: z.string().optional(),
  since: time.optional(),
  limit: listLimit,
};

export function operationRoutes({ ledger, engine }: GatewayDependencies, intake: Intake): Hono<Api> {
  const { operations, submissions } = ledger;

  const find = (context: ApiContext): Promise<Operation> => namedOperation(operations, context);

  const answer = (context: ApiContext, observation: Observation): Response => {
    const { status, error } = observation;
    if (status === 'rejected' && error) return context.json(observation, httpStatusOf(error.code));
    return context.json(observation, status === 'running' ? 202 : 200);
  };

  /** Each send has its own workflow and verdict, so a bad ticket never borrows a good one's answer. */
  const submit = async (
    tenant: string,
    { operationId, actionType }: { operationId: string; actionType: string },
    sent: object,
    traceparent?: string,
  ): Promise<Verdict> => {
    await ledger.purges.assertOpen(tenant);
    const submissionId = await submissions.add(tenant, sent, traceparent?.match(TRACEPARENT)?.[0]);
    await engine.start(
      submissionWorkflowId(tenant, operationId, fingerprintOf(sent), submissionId),
      {
        submissionId,
      },
      summaryOf(actionType, operationId),
    );
    const verdict = await submissions.awaitVerdict(submissionId, { timeoutMs: VERDICT_WITHIN_MS });
    if (!verdict) throw engineUnavailable();
    return verdict;
  };

  return new Hono<Api>()
    .post('/', requireRole('runtime'), async (context) => {
      const { tenant } = context.var.caller;
      const wait = waitOf(context);
      const sent = await jsonBody(context);
      const request = await parseRequestWithinTime({ owner: tenant }, sent);
      const verdict = await intake
        .inTurn(tenant, request, () =>
          submit(tenant, request, sent as object, context.req.header('traceparent')),
        )
        .catch((error): Verdict => {
          if (!hasCode(error, 'quota_exceeded', 'tenant_busy')) throw error;
          return { rejection: rejection(sent, error.failure) };
        });
      if ('rejection' in verdict) return answer(context, verdict.rejection);
      const observation = await outcomeOf(operations, verdict.operationKey, wait);
      return answer(context, asAnswerTo(request.operationId, observation));
    })
    .get('/', async (context) => {
      const found = await operations.list(context.var.caller.tenant, queryOf(context, listFilter));
      return context.json({ operations: found.map(listingOf) });
    })
    .get('/:id', async (context) =>
      context.json(
        markIfDuplicate(context, await outcomeOf(operations, (await find(context)).key, waitOf(context))),
      ),
    )
    .get('/:id/record', async (context) => context.json(await recordOf(ledger, await find(context))))
    .get('/:id/receipt', async (context) => {
      const { key, operationId, status, finishedAt } = await find(context);
      const receipt = await ledger.audit.receiptOf(key);
      if (receipt) return context.json(receipt);
      const why = finishedAt
        ? 'is too old to have one; use an export'
        : `is ${status}, and gets one when it has ended; wait for that`;
      throw new WritError('not_found', `There is no receipt: operation ${operationId} ${why}.`);
    })
    .get('/:id/output', async (context) => {
      const { background, ...from } = queryOf(context, {
        stdout: byteOffset,
        stderr: byteOffset,
        background: z.stringbool().default(false),
      });
      const before = await find(context);
      const read = async (): Promise<OutputPage> => ({
        observation: markIfDuplicate(context, observe(await operations.get(before.key))),
        chunks: await ledger.liveOutput.read(before.key, from),
      });
      const isNews = ({ chunks, observation }: OutputPage): boolean =>
        chunks.length > 0 ||
        !mayPrintMore(observation, background) ||
        (observation.status === 'running' &&
          (observation.phase !== before.phase || observation.progress !== before.progress));
      return context.json(await ledger.changes.until(before.key, read, isNews, waitOf(context)));
    })
    .post('/:id/cancel', requireRole('runtime'), async (context) => {
      const { tenant } = context.var.caller;
      const id = validate(identifier, context.req.param('id'), 'invalid_request', 'The operationId');
      const actor = actorOf(context.var.caller);
      const wait = waitOf(context, '10s');
      const operation = await operations.requestCancel(tenant, id, actor);
      await ledger.approvals.withdrawFor(tenant, id, actor);
      if (!operation) {
        throw new WritError(
          'not_found',
          `Tenant ${tenant} has no operation ${id}. Should one arrive under that id, it is cancelled before it starts.`,
        );
      }
      await passOnCancel(engine, operation);
      const deadline = Date.now() + wait.timeoutMs;
      await outcomeOf(operations, operation.key, wait, operation.cancelRequestedAt);
      // Read second, because an action that ends just now may leave a background process.
      const latest = await operations.watch(operation.key, (one) => !hasBackgroundProcess(one), {
        ...wait,
        timeoutMs: deadline - Date.now(),
      });
      const isStopping = latest.status === 'running' || hasBackgroundProcess(latest);
      // The status of a finished action would read as a success. A caller who does not wait expects no confirmation.
      if (isStopping && latest.status !== 'running' && wait.timeoutMs > 0) {
        throw new WritError(
          'stop_unconfirmed',
          `The background process of ${id} may still be running: its host has not confirmed its end. The cancel holds. Cancel again to wait longer, and see \`writ host ls\`.`,
        );
      }
      return context.json(markIfDuplicate(context, observe(latest)), isStopping ? 202 : 200);
    });
}

const hasBackgroundProcess = ({ resident }: Operation): boolean => resident?.report.running === true;
