import { z } from 'zod';
import { cancelSignals } from '../../shared/cancel-signal.js';
import { WritError } from '../../shared/errors.js';
import { mayPrintMore, statuses } from '../../shared/observation.js';
import type { OutputPage } from '../../shared/record.js';
import { sagaId } from '../../shared/temporal-names.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { recordOf } from '../../stores/ledger/operations/record.js';
import { CURSOR_PATTERN } from '../../stores/ledger/operations/search.js';
import { FINISHED, isIn } from '../../stores/ledger/operations/states.js';
import { asAnswerTo, observe } from '../../stores/ledger/operations/views.js';
import { requireRole } from '../auth.js';
import { requestBody } from '../body.js';
import { signalCancel } from '../cancel.js';
import {
  awaitOutcome,
  processOwnerOf,
  requireOperation,
  withLink,
  withProcessOf,
} from '../operation-lookup.js';
import { flag, identifierParameter, limit, position, time, wait, waitOf } from '../parameters.js';
import { Router } from '../router.js';
import { respondWith, submit } from '../submit.js';

const hasBackgroundProcess = ({ backgroundProcess }: Operation): boolean =>
  backgroundProcess?.report.running === true;

export const operationRoutes = new Router()
  .add(
    {
      operationId: 'submit',
      method: 'post',
      path: '/v1/operations',
      summary:
        'Submit a request with its ticket. Submitting it again does not run it again. A rejection is a 4xx with an Observation',
      middleware: [requireRole('runtime')],
      query: { wait: wait('0') },
      headers: {
        traceparent: z
          .string()
          .optional()
          .describe("A W3C trace context, under which the operation's spans go"),
      },
      body: requestBody,
      errorResponse: 'Observation',
      responses: { 200: 'Observation', 202: 'Observation' },
    },
    async (context, { query, headers, readBody }) => {
      const waitOptions = waitOf(context, query);
      const observation = await submit(context, await readBody(), waitOptions, headers.traceparent);
      return respondWith(context, observation);
    },
  )
  .add(
    {
      operationId: 'listOperations',
      method: 'get',
      path: '/v1/operations',
      summary: 'List or search operations, newest first',
      query: {
        q: z
          .string()
          .max(200)
          .optional()
          .describe('Words that must all occur in the id, run id, summary, capability, targets or identity'),
        status: z.enum(statuses).optional().describe('Only operations with this status'),
        actionType: z.string().optional().describe('Only operations of this action type'),
        target: z.string().optional().describe('Only operations that reach this target'),
        subject: z.string().optional().describe('Only operations of this agent or service'),
        since: time('From this time on'),
        until: time('Before this time'),
        cursor: z
          .string()
          .regex(CURSOR_PATTERN, 'must be the `next` of an earlier page')
          .optional()
          .describe('The `next` of the previous page'),
        limit,
      },
      responses: { 200: 'Operations' },
    },
    async (context, { services, query }) =>
      context.json(await services.ledger.search.operations(context.var.caller.tenant, query)),
  )
  .add(
    {
      operationId: 'getOperation',
      method: 'get',
      path: '/v1/operations/{id}',
      summary: 'Read the Observation',
      query: { wait: wait('0') },
      responses: { 200: 'Observation' },
    },
    async (context, { services, params, query }) => {
      const operation = await requireOperation(context, params.id);
      const observation = await awaitOutcome(
        services.ledger.operations,
        operation.key,
        waitOf(context, query),
      );
      const owner = await processOwnerOf(context, operation);
      return context.json(withLink(context, asAnswerTo(params.id, withProcessOf(owner, observation))));
    },
  )
  .add(
    {
      operationId: 'getRecord',
      method: 'get',
      path: '/v1/operations/{id}/record',
      summary: 'Read the full record',
      responses: { 200: 'Object' },
    },
    async (context, { services, params }) => {
      const operation = await requireOperation(context, params.id);
      const record = await recordOf(services.ledger, operation);
      const { workflowId, reconciliationId } = record.placement;
      const workflowUrl = services.workflowUrlOf(
        operation.saga ? sagaId(operation) : (reconciliationId ?? workflowId),
      );
      return context.json({
        ...record,
        placement: { ...record.placement, workflowUrl },
        observation: withLink(context, record.observation),
      });
    },
  )
  .add(
    {
      operationId: 'getReceipt',
      method: 'get',
      path: '/v1/operations/{id}/receipt',
      summary: 'Get the receipt, as a DSSE envelope',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params }) => {
      const operation = await requireOperation(context, params.id);
      const { key, operationId, status } = operation;
      const receipt = await ledger.audit.receiptOf(key);
      if (receipt) return context.json(receipt);
      if (operation.backgroundProcess?.startedBy)
        throw new WritError(
          'not_found',
          `There is no receipt: ${operationId} is a restored process. Get that of its resume or fork.`,
        );
      const why = isIn(operation, FINISHED)
        ? 'is too old to have one; use an export'
        : `is ${status}, and gets one when it has ended; wait for that`;
      throw new WritError('not_found', `There is no receipt: operation ${operationId} ${why}.`);
    },
  )
  .add(
    {
      operationId: 'getOutput',
      method: 'get',
      path: '/v1/operations/{id}/output',
      summary: 'Read live output',
      query: {
        stdout: position('The byte offset to continue from'),
        stderr: position('The byte offset to continue from'),
        tail: position('If not 0, skip ahead to about this many bytes before the end of each stream'),
        background: flag("Also wait for output of the operation's background process"),
        wait: wait('0'),
      },
      responses: { 200: 'OutputPage' },
    },
    async (context, { services: { ledger }, params, query }) => {
      const { background, stdout, stderr, tail } = query;
      const before = await requireOperation(context, params.id);
      const { key } = await processOwnerOf(context, before);
      const from = tail ? await ledger.liveOutput.skipToTail(key, query, tail) : { stdout, stderr };
      const read = async (): Promise<OutputPage> => {
        const owner = await ledger.operations.get(key);
        const observation = withProcessOf(owner, observe(key === before.key ? owner : before));
        return {
          observation: withLink(context, asAnswerTo(params.id, observation)),
          chunks: await ledger.liveOutput.read(key, from),
        };
      };
      const hasChanged = ({ chunks, observation }: OutputPage): boolean =>
        chunks.length > 0 ||
        !mayPrintMore(observation, background) ||
        (observation.status === 'running' &&
          (observation.phase !== before.phase || observation.progress !== before.progress));
      return context.json(await ledger.changes.until(key, read, hasChanged, waitOf(context, query)));
    },
  )
  .add(
    {
      operationId: 'cancel',
      method: 'post',
      path: '/v1/operations/{id}/cancel',
      summary: 'Cancel an operation. The status is 202 while it is still stopping',
      middleware: [requireRole('runtime')],
      params: { id: identifierParameter('The operationId') },
      query: {
        wait: wait('10s'),
        signal: z
          .enum(cancelSignals)
          .optional()
          .describe('Send a running command this signal first, and kill what is left of it after 3 s'),
      },
      responses: { 200: 'Observation', 202: 'Observation' },
    },
    async (context, { services: { ledger, engine }, params: { id }, query }) => {
      const { operations } = ledger;
      const { tenant } = context.var.caller;
      const actor = actorOf(context.var.caller);
      const waitOptions = waitOf(context, query);
      const operation = await operations.requestCancel(tenant, id, actor, query.signal);
      await ledger.approvals.withdrawFor(tenant, id, actor);
      if (!operation) {
        throw new WritError(
          'not_found',
          `Tenant ${tenant} has no operation ${id}. Should one arrive under that id, it is cancelled before it starts.`,
        );
      }
      await signalCancel(engine, operation);
      const owner = await processOwnerOf(context, operation);
      if (owner.key !== operation.key)
        await operations.requestCancel(tenant, owner.operationId, actor, query.signal);
      const deadline = Date.now() + waitOptions.timeoutMs;
      await awaitOutcome(operations, operation.key, waitOptions, operation.cancelRequestedAt);
      // Wait for the background process only after the action has ended, because an action that is just
      // ending may still leave a background process behind.
      const latest = await operations.watch(owner.key, (one) => !hasBackgroundProcess(one), {
        ...waitOptions,
        timeoutMs: deadline - Date.now(),
      });
      const isStopping = latest.status === 'running' || hasBackgroundProcess(latest);
      // The action has ended but its background process has not. Its Observation would look like a confirmed
      // stop, so throw instead, unless the caller chose not to wait.
      if (isStopping && latest.status !== 'running' && waitOptions.timeoutMs > 0) {
        throw new WritError(
          'stop_unconfirmed',
          `The background process of ${id} may still be running: its host has not confirmed its end. The cancel holds. Cancel again to wait longer, and see \`writ host ls\`.`,
        );
      }
      const observation = withProcessOf(latest, observe(owner.key === operation.key ? latest : operation));
      return context.json(withLink(context, asAnswerTo(id, observation)), isStopping ? 202 : 200);
    },
  );
