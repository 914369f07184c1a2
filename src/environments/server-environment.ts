import { randomBytes } from 'node:crypto';
import { opendir } from 'node:fs/promises';
import type { ServerOwner } from '../request/persistent-environment.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { ProgressOptions } from '../sandboxes/sandbox-spec.js';
import { importTar } from '../sandboxes/transfer.js';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import { asJson } from '../shared/json.js';
import type { StdioServer } from '../shared/network/stdio-server.js';
import { poll } from '../shared/poll.js';
import type { Manifest } from '../shared/record.js';
import { budgetSchema } from '../shared/sandbox-settings.js';
import {
  isResumable,
  LIVE,
  type PersistentEnvironment,
  unavailable,
} from '../stores/ledger/environments/persistent-environment.js';
import { idTaken } from './admission.js';
import type { EnvironmentContext, StoppingDependencies } from './dependencies.js';
import { packHostFolder } from './host-folder.js';
import { sandboxOfEnvironment, snapshotContextOf, withEnvironmentLock } from './saving.js';
import { preferredImageOf, restoreSeeds } from './seeds.js';
import { readSnapshot } from './snapshot.js';
import { finishStopping } from './stopping.js';

// The server of a stdio target lives in a persistent environment that no request creates. Whichever call finds the
// environment missing or paused opens it, on that call's host.

/** The environment in which one owner's calls to a stdio target run. */
export interface ServerEnvironment {
  environmentId: string;
  owner: ServerOwner;
  server: StdioServer;
}

type Context = StoppingDependencies & Pick<EnvironmentContext, 'operation'>;
type Options = ProgressOptions & { signal: AbortSignal };

/** Follows the operation's key in the id of a sandbox that a call opens. A `resume` uses its key alone. */
const OPENED_BY_CALL = '-s';

/**
 * Runs `work` in the server's environment, once that is ready. Calls take turns, and the environment is not
 * stopped during one.
 */
export function withServerEnvironment<T>(
  context: Context,
  wanted: ServerEnvironment,
  options: Options,
  work: (environment: PersistentEnvironment) => Promise<T>,
): Promise<T> {
  const { ledger, mutex, operation } = context;
  const { environments } = ledger;
  const tryOnce = async (): Promise<{ value: T } | undefined> => {
    const found = await environments.find(operation.tenant, wanted.environmentId);
    if (found?.heldId && !found.spec.server) throw idTaken(wanted.environmentId);
    const isKept = found?.spec.server && (LIVE.includes(found.state) || isResumable(found));
    const key = isKept ? found.key : randomBytes(12).toString('hex');
    return withEnvironmentLock(context, key, async () => {
      const environment = await makeReady(context, key, wanted, options);
      if (!environment) return undefined;
      const value = await work(environment);
      await environments.touch(key);
      return { value };
    });
  };
  const whenReady = async (): Promise<T> => (await poll(tryOnce, options.signal)).value;
  return mutex.take(`server ${operation.tenant} ${wanted.environmentId}`, whenReady, options.signal);
}

function specOf({ owner, server }: ServerEnvironment): PersistentEnvironment['spec'] {
  const { image: imageRef, isolation, idle, budget } = server;
  return {
    // The environment has no network of its own: each call brings one.
    environment: asJson({ imageRef, isolation, persistence: 'snapshot', idleSeconds: idle / 1000 }),
    resourceBudget: budget,
    server: owner,
  };
}

/** Returns the environment if it is ready. Otherwise takes it one state further, and returns undefined. */
async function makeReady(
  context: Context,
  key: string,
  wanted: ServerEnvironment,
  options: Options,
): Promise<PersistentEnvironment | undefined> {
  const { environments } = context.ledger;
  const environment = await environments.lookUp(key);
  if (!environment || isResumable(environment)) return open(context, key, environment, wanted, options);
  if (!LIVE.includes(environment.state)) return undefined;
  if (environment.host !== context.host.settings.id)
    throw unavailable(environment, 'It is on another host than this call; send the call again');

  if (environment.state === 'ready') {
    if (JSON.stringify(environment.spec) === JSON.stringify(specOf(wanted))) return environment;
    // A new image or budget in writ.yaml needs a new sandbox, which gets the files of this one.
    await environments.beginStop(environment, { to: 'paused', reason: 'request' });
  } else if (environment.ending) {
    await finishStopping(context, environment, environment.ending);
    await destroySandboxOf(context, environment);
    await context.wakeTimer(environment);
  } else if (environment.sandboxId.includes(OPENED_BY_CALL)) {
    // A call opens an environment under the lock, so the worker that began this one has died.
    await environments.abandon(environment);
    await destroySandboxOf(context, environment);
  }
  return undefined;
}

async function destroySandboxOf(context: Context, environment: PersistentEnvironment): Promise<void> {
  const { provider, id } = await sandboxOfEnvironment(context, environment);
  await provider.destroy(id);
}

/** Gives a new or a stopped environment a sandbox. Returns undefined if someone else came first. */
async function open(
  context: Context,
  key: string,
  stopped: PersistentEnvironment | undefined,
  wanted: ServerEnvironment,
  options: Options,
): Promise<PersistentEnvironment | undefined> {
  const { ledger, host, operation } = context;
  const { environments } = ledger;
  const { environmentId, server, owner } = wanted;
  const spec = specOf(wanted);
  const placed = {
    key,
    host: host.settings.id,
    provider: await host.choose({ isolation: server.isolation, imageRef: server.image }),
    sandboxId: operation.key + OPENED_BY_CALL + randomBytes(2).toString('hex'),
  };
  const isClaimed = stopped
    ? await environments.reopen(stopped, placed)
    : await environments.add({
        ...placed,
        tenant: operation.tenant,
        environmentId,
        runId: environmentId,
        spec,
      });
  if (!isClaimed) return undefined;

  const sandbox = { provider: await host.provider(placed.provider), id: placed.sandboxId };
  try {
    const manifest = await provision(context, sandbox, server, stopped?.snapshot, options);
    await environments.markStarted(placed);
    await environments.markReady(placed, { spec, manifest });
  } catch (error) {
    await environments.abandon(placed);
    await sandbox.provider.destroy(sandbox.id);
    if (options.signal.aborted || hasCode(error, 'store_unavailable')) throw error;
    throw new WritError(
      'provision_failed',
      `The sandbox of ${owner.target} could not be set up: ${messageOf(error).replace(/\.$/, '')}. Check its \`from\`, \`image\` and \`budget\` in writ.yaml, or run \`writ doctor\`.`,
    );
  }
  await context.wakeTimer(placed);
  return environments.get(key);
}

async function provision(
  context: Context,
  sandbox: Sandbox,
  { from, image, budget }: StdioServer,
  snapshot: string | undefined,
  options: Options,
): Promise<Manifest> {
  const { provider, id } = sandbox;
  const spec = { budget: budgetSchema.parse(budget), imageRef: image, sharesPids: true };
  const snapshots = snapshotContextOf(context, context.operation.tenant, sandbox, budget.diskMb);
  const saved = snapshot ? await readSnapshot(snapshots, snapshot) : undefined;
  const manifest = await provider.create(
    id,
    { ...spec, preferredImage: preferredImageOf({ snapshot: saved }, image) },
    options,
  );
  if (saved) {
    manifest.unrestoredSystem = await restoreSeeds(snapshots, { snapshot: saved }, manifest);
  } else if (from) {
    // Open the folder first, so that a missing one is named, and is not reported as a broken archive.
    await (await opendir(from)).close();
    await importTar(sandbox, packHostFolder(from));
  }
  await provider.flush(id);
  return manifest;
}
