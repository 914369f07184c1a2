import { json } from 'node:stream/consumers';
import type { ChangesAnswer, StoredChanges } from '../../shared/changes/change-set.js';
import { changesUnavailable, notTracked, unreadable } from '../../shared/changes/errors.js';
import { hasCode, WritError } from '../../shared/errors.js';
import { LIVE, type PersistentEnvironment } from '../../stores/ledger/environments/persistent-environment.js';
import { FINISHED, isIn } from '../../stores/ledger/operations/states.js';
import type { ApiContext } from '../context.js';
import { requireOperation } from '../operation-lookup.js';

/** The changes of a one-off action or a `diff` operation. For any other operation, those of its environment. */
export async function changesOfOperation(context: ApiContext, id: string): Promise<ChangesAnswer> {
  const operation = await requireOperation(context, id);
  const { environmentKey, actionType, outcome, saving, manifest, state } = operation;
  const name = `Operation ${id}`;
  const uri = actionType === 'environment' ? outcome?.result?.changes : saving?.changes;
  if (typeof uri === 'string') return load(context, name, uri);
  if (environmentKey)
    return changesOf(context, await context.var.services.ledger.environments.get(environmentKey));
  if (state === 'expired') throw expired(name);
  if (!isIn(operation, FINISHED))
    throw changesUnavailable(`${name} has not ended. Wait for it with \`writ wait\`.`);
  if (manifest && !manifest.baseline) throw notTracked(name);
  throw changesUnavailable(
    `${name} saved no changes: it ran nothing in a sandbox, or its sandbox was lost. Read it with \`writ get\`.`,
  );
}

export async function changesOfEnvironment(context: ApiContext, id: string): Promise<ChangesAnswer> {
  const { services, caller } = context.var;
  return changesOf(context, await services.ledger.environments.named(caller.tenant, id));
}

async function changesOf(context: ApiContext, environment: PersistentEnvironment): Promise<ChangesAnswer> {
  const { environmentId, state, manifest, changes } = environment;
  const name = `Environment ${environmentId}`;
  if (manifest && !manifest.baseline) throw notTracked(name);
  if (LIVE.includes(state)) return { runningEnvironment: environmentId };
  if (changes) return load(context, name, changes);
  throw changesUnavailable(
    `${name} saved no changes: it was ephemeral, discarded or lost, or never became ready. If it has a snapshot, resume it.`,
  );
}

const expired = (name: string): WritError =>
  changesUnavailable(
    `${name} ended so long ago that retention has removed its changes. If it is paused, resume it.`,
  );

async function load(context: ApiContext, name: string, uri: string): Promise<ChangesAnswer> {
  const { artifacts } = context.var.services;
  const { tenant } = context.var.caller;
  const artifact = await artifacts.describe(tenant, uri).catch((error) => {
    throw hasCode(error, 'not_found') ? expired(name) : error;
  });
  const stored = (await json(await artifacts.open(tenant, artifact))) as StoredChanges;
  if (stored.version !== 1)
    throw new WritError('state_incompatible', `${name} was saved by a newer Writ. Upgrade Writ.`);
  if ('problem' in stored) throw unreadable(stored.problem);
  return stored;
}
