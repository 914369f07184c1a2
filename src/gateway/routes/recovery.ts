import { resolutionSchema } from '../../shared/resolution.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { now } from '../../stores/ledger/database/tables.js';
import { isInReconciliation } from '../../stores/ledger/operations/operation.js';
import { FINISHED, isIn, RELEASED } from '../../stores/ledger/operations/states.js';
import { openSagaOf } from '../../stores/ledger/sagas/resolve.js';
import { hasHadResolution } from '../../stores/ledger/sagas/saga-state.js';
import { undoRequestOf } from '../../stores/ledger/sagas/whole-undo.js';
import { requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import { awaitOutcome, requireOperation, withLink } from '../operation-lookup.js';
import { idempotencyHeader, idempotencyIdOf, wait, waitOf } from '../parameters.js';
import { Router } from '../router.js';
import { reconcileSaga, resolveSaga } from '../sagas.js';

/** Routes that settle an `unknown` outcome or undo an operation. */
export const recoveryRoutes = new Router()
  .add(
    {
      operationId: 'reconcile',
      method: 'post',
      path: '/v1/operations/{id}/reconcile',
      summary: 'Check an unknown outcome now',
      query: { wait: wait('30s') },
      responses: { 200: 'Observation' },
    },
    async (context, { services, params, query }) => {
      const { ledger, engine } = services;
      const waitOptions = waitOf(context, query);
      const askedAt = now();
      const operation = await requireOperation(context, params.id);
      const saga = operation.saga && (await openSagaOf(ledger, operation));
      if (saga) return context.json(withLink(context, await reconcileSaga(services, saga, waitOptions)));
      if (
        !isIn(operation, RELEASED) &&
        (isInReconciliation(operation) || !(await engine.isOpen(operation.workflowId)))
      )
        await engine.reconcile(operation);
      return context.json(
        withLink(context, await awaitOutcome(ledger.operations, operation.key, waitOptions, askedAt)),
      );
    },
  )
  .add(
    {
      operationId: 'resolve',
      method: 'post',
      path: '/v1/operations/{id}/resolve',
      summary: 'Settle an unknown outcome, or correct a reported effect, by hand',
      middleware: [requireRole('approver')],
      query: { wait: wait('30s') },
      headers: idempotencyHeader,
      body: jsonBody('Ruling', resolutionSchema, { subject: 'The resolution' }),
      responses: { 200: 'Observation' },
    },
    async (context, { services, params, query, headers, readBody }) => {
      const { ledger, engine } = services;
      const waitOptions = waitOf(context, query);
      const resolution = await readBody();
      const operation = await requireOperation(context, params.id);
      const actor = actorOf(context.var.caller);
      const who = actor.name ?? resolution.by ?? actor.role;
      const saga = await openSagaOf(ledger, operation);
      if (saga)
        await resolveSaga(
          services,
          saga,
          operation,
          { resolution, who, actor },
          idempotencyIdOf(context, headers, resolution),
        );
      // On a finished saga, a step's resolution that is sent again would correct the effect of the whole.
      else if (!operation.saga || !hasHadResolution(await ledger.sagas.stateOf(operation), resolution)) {
        await ledger.doubts.resolve(operation, resolution, who, actor);
        if (!isIn(operation, FINISHED)) await engine.reconcile(operation);
      }
      return context.json(await awaitOutcome(ledger.operations, operation.key, waitOptions));
    },
  )
  .add(
    {
      operationId: 'getCompensation',
      method: 'get',
      path: '/v1/operations/{id}/compensation',
      summary: 'Get a request that undoes the operation',
      responses: { 200: 'Request' },
    },
    async (context, { services: { ledger }, params }) => {
      const original = await requireOperation(context, params.id);
      return context.json(await undoRequestOf(ledger, original));
    },
  );
