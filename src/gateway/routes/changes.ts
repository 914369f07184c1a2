import { ReadableStream } from 'node:stream/web';
import { z } from 'zod';
import { type ChangesAnswer, isWithheld, withheldVersionOf } from '../../shared/changes/change-set.js';
import { changesUnavailable } from '../../shared/changes/errors.js';
import { isAdmin, recordInAudit } from '../auth.js';
import { changesOfEnvironment, changesOfOperation } from '../changes/find-changes.js';
import { patchOf } from '../changes/patch.js';
import type { ApiContext } from '../context.js';
import { flag } from '../parameters.js';
import { Router } from '../router.js';

const query = {
  binary: z
    .stringbool()
    .default(true)
    .meta({ description: 'Include the content of binary files', type: 'boolean', default: true }),
  suspected: flag('For an admin, include files that only look as if they hold a credential'),
};

async function sendPatch(
  context: ApiContext,
  changes: ChangesAnswer,
  { binary, suspected }: { binary: boolean; suspected: boolean },
): Promise<Response> {
  if ('runningEnvironment' in changes)
    throw changesUnavailable(
      `Environment ${changes.runningEnvironment} is running. Send it an \`environment\` action with op "diff", and ask for that operation's diff.`,
    );
  const showsSuspected = suspected && isAdmin(context);
  const shown = changes.files.filter((change) => !withheldVersionOf(change, showsSuspected));
  for (const version of shown.flatMap(({ before, after }) => [before, after]))
    if (version && isWithheld(version, false))
      await recordInAudit(context, { event: 'artifact.released', details: { uri: version.uri } });
  const { services, caller } = context.var;
  const patch = patchOf(services.artifacts, caller.tenant, changes, { binary, showsSuspected });
  return context.body(ReadableStream.from(patch), 200, {
    'Content-Type': 'text/x-diff',
    // Sandboxed code wrote these bytes, so tell browsers to download them and never render them.
    'Content-Disposition': 'attachment',
    'X-Content-Type-Options': 'nosniff',
    'Writ-Shows-Suspected': String(showsSuspected),
    'Writ-Omitted-Files': String(changes.files.length - shown.length + changes.skipped.length),
  });
}

export const changeRoutes = new Router()
  .add(
    {
      operationId: 'getOperationChanges',
      method: 'get',
      path: '/v1/operations/{id}/changes',
      summary: "List the changes to an operation's workspace",
      responses: { 200: 'Object' },
    },
    async (context, { params }) => context.json(await changesOfOperation(context, params.id)),
  )
  .add(
    {
      operationId: 'getOperationDiff',
      method: 'get',
      path: '/v1/operations/{id}/diff',
      summary: "Get the changes to an operation's workspace as a git patch",
      query,
      responses: { 200: 'patch' },
    },
    async (context, call) =>
      sendPatch(context, await changesOfOperation(context, call.params.id), call.query),
  )
  .add(
    {
      operationId: 'getEnvironmentChanges',
      method: 'get',
      path: '/v1/environments/{id}/changes',
      summary: "List the changes to an environment's workspace",
      responses: { 200: 'Object' },
    },
    async (context, { params }) => context.json(await changesOfEnvironment(context, params.id)),
  )
  .add(
    {
      operationId: 'getEnvironmentDiff',
      method: 'get',
      path: '/v1/environments/{id}/diff',
      summary: "Get the changes to a stopped environment's workspace as a git patch",
      query,
      responses: { 200: 'patch' },
    },
    async (context, call) =>
      sendPatch(context, await changesOfEnvironment(context, call.params.id), call.query),
  );
