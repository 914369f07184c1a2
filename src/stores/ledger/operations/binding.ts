import { randomBytes } from 'node:crypto';
import type { EnvironmentPayload } from '../../../channels/environment/action.js';
import { budgetSchema, environmentSchema } from '../../../request/environment.js';
import { checksOf } from '../../../request/needs.js';
import { findWidening } from '../../../request/network-narrowing.js';
import { followsWidenings, widenedNetwork } from '../../../request/network-widening.js';
import { parseRouteWithinTime } from '../../../request/parse-within-time.js';
import {
  type Binding,
  createsEnvironment,
  findWrongKind,
  opensEnvironment,
} from '../../../request/persistent-environment.js';
import type { ExecutionRequest } from '../../../request/request.js';
import { WritError } from '../../../shared/errors.js';
import type { Json, JsonObject } from '../../../shared/json.js';
import { refusal } from '../../../shared/validate.js';
import type { PersistentEnvironment } from '../environments/persistent-environment.js';
import { referenceOf } from '../environments/templates.js';
import type { Ledger } from '../ledger.js';

/** The fields of `environment` that any request may set when it names an existing environment. */
const MAY_SET = ['id', 'network', 'kind'];
/** The fields that a request may set when it gives the environment a new sandbox (resume or fork). */
const MAY_SET_ON_REOPEN = [...MAY_SET, 'isolation', 'imageRef', 'persistence', 'ttlSeconds', 'idleSeconds'];

/** A route as the caller wrote it, before defaults are applied. */
type Route = JsonObject & Partial<Omit<PersistentEnvironment['spec'], 'widenings' | 'server'>>;

const newKey = (): string => randomBytes(12).toString('hex');
const invalid = (path: string[], message: string): WritError =>
  refusal([{ path, message }], 'invalid_request', 'The request');

/**
 * Binds a route: fills in the current settings of the environment, template or process that the route names.
 * A route is the request itself, or one of a capability's alternatives. Policy and admission both check the
 * bound route.
 *
 * The environment's state is not checked here, so that a retry still gets a ticket after the environment has
 * stopped.
 */
export async function bindRoute(ledger: Ledger, tenant: string, route: JsonObject): Promise<JsonObject> {
  const request = await parseRouteWithinTime(route);
  const { id, templateRef } = request.environment;
  if (request.actionType === 'process') return bindToProcess(ledger, tenant, route, request);
  if (id !== undefined && !createsEnvironment(request)) {
    const persistent = await withWidenings(ledger.environments, await ledger.environments.named(tenant, id));
    return (persistent.spec.server ? bindToServer : bindToEnvironment)(persistent, route, request);
  }
  const pinned = templateRef ? await withTemplate(ledger, tenant, route, templateRef) : route;
  return createsEnvironment(request)
    ? { ...pinned, binding: { environmentKey: newKey() } satisfies Binding }
    : pinned;
}

async function withTemplate(
  { templates }: Ledger,
  tenant: string,
  route: Route,
  reference: string,
): Promise<Route> {
  const template = await templates.named(tenant, reference);
  const { environment = {} } = route;
  if (environment.imageRef && template.imageRef && environment.imageRef !== template.imageRef)
    throw invalid(['environment', 'imageRef'], `cannot go with ${reference}, which has an image of its own`);
  const env = { ...template.env, ...(environment.env as JsonObject) };
  return {
    ...route,
    environment: { imageRef: template.imageRef, ...environment, templateRef: referenceOf(template), env },
  };
}

/** The environment, with the rules that were added to it as part of its network. */
async function withWidenings(
  environments: Ledger['environments'],
  persistent: PersistentEnvironment,
): Promise<PersistentEnvironment> {
  const { spec } = persistent;
  const widenings = await environments.wideningsOf(persistent);
  if (widenings.length === 0) return persistent;
  const network = widenedNetwork(spec.environment.network, widenings);
  return { ...persistent, spec: { ...spec, environment: { ...spec.environment, network } } };
}

function bindToEnvironment(
  persistent: PersistentEnvironment,
  route: Route,
  request: ExecutionRequest,
): Route {
  const { key, sandboxId, environmentId, runId, spec } = persistent;
  if (request.runId !== undefined && request.runId !== runId)
    throw new WritError(
      'forbidden',
      `Environment ${environmentId} belongs to another run. Leave out runId, or create one for this run.`,
    );
  const { environment: given = {}, resourceBudget: asked = {} } = route;
  const createsSandbox = opensEnvironment(request);
  const forbiddenField = Object.keys(given).find(
    (field) => !(createsSandbox ? MAY_SET_ON_REOPEN : MAY_SET).includes(field),
  );
  if (forbiddenField)
    throw invalid(
      ['environment', forbiddenField],
      'cannot go with `id`; it is set when the environment is created',
    );
  const own = environmentSchema.parse(spec.environment);
  const wrong = findWrongKind({ ...request, environment: { ...request.environment, kind: own.kind } });
  if (wrong) throw refusal([wrong], 'invalid_request', 'The request');
  // Refuse a narrower network for a desktop action: its programs keep the network that they were started
  // with.
  if (request.actionType === 'desktop' && given.network)
    throw invalid(['environment', 'network'], 'cannot be narrowed for a desktop action; leave it out');
  const wider = findWidening(request.environment.network, own.network);
  if (wider)
    throw new WritError(
      'forbidden',
      `environment.network.${wider} goes beyond what ${environmentId} may reach. An action can only narrow that; \`writ env allow\` widens it.`,
    );
  const bound = { ...route, runId, resourceBudget: { ...spec.resourceBudget, ...asked } };
  if (createsSandbox) return bindResumeOrFork(persistent, bound, request);

  assertWithinBudget(asked, spec.resourceBudget);
  const { env, imageRef, isolation, templateRef, network, kind, profile } = spec.environment;
  const environment = {
    env,
    imageRef,
    isolation,
    templateRef,
    network,
    profile,
    ...given,
    kind,
    id: environmentId,
  };
  if (request.actionType === 'environment')
    environment.network = networkToManage(request.actionPayload, given.network);
  const inheritsNetwork = given.network === undefined || undefined;
  return {
    ...bound,
    environment,
    binding: { environmentKey: key, sandboxId, inheritsNetwork } satisfies Binding,
  };
}

/**
 * Binds a request to the environment of a stdio target's server. Nothing may run there, since it could use the
 * network that the server gets during a call.
 */
function bindToServer(persistent: PersistentEnvironment, route: Route, request: ExecutionRequest): Route {
  const { environmentId, spec } = persistent;
  const isManaging =
    request.actionType === 'environment' && !['allow', 'forward'].includes(request.actionPayload.op);
  const hasOtherActions = checksOf(request).length > 0 || request.recovery.cancel !== undefined;
  if (hasOtherActions || !(isManaging || request.actionType === 'files'))
    throw new WritError(
      'forbidden',
      `Environment ${environmentId} runs the server of ${spec.server?.target}, and nothing else. An admin can copy its files with \`writ env cp\`, or work on a copy with \`writ env fork\`.`,
    );
  const bound = bindToEnvironment(persistent, route, request);
  return { ...bound, binding: { ...(bound.binding as JsonObject), isServer: true } };
}

/** The network of an `allow` is the rules that it adds, so that policy and its ticket must cover them. */
function networkToManage(payload: EnvironmentPayload, given: Json | undefined): Json | undefined {
  if (payload.op !== 'allow') return given;
  if (given !== undefined)
    throw invalid(
      ['environment', 'network'],
      'cannot go with `allow`; list the rules in actionPayload.rules',
    );
  return { mode: 'allowlist', allow: payload.rules };
}

/** Binds a resume or a fork, which inherits the environment's settings and preconditions. */
function bindResumeOrFork(
  { key, spec }: PersistentEnvironment,
  route: Route,
  { actionPayload }: ExecutionRequest,
): Route {
  const environment = { ...spec.environment, ...route.environment, kind: spec.environment.kind };
  const preconditions = [...(spec.preconditions ?? []), ...(route.preconditions ?? [])];
  if (!('op' in actionPayload) || actionPayload.op !== 'fork')
    return { ...route, environment, preconditions, binding: { environmentKey: key } satisfies Binding };
  // A fork's snapshot includes a copy of its parent's writable volumes, so it mounts only the read-only ones.
  const own = environmentSchema.parse(spec.environment);
  const profile = own.profile && { ...own.profile, readOnly: true };
  const volumes = Object.entries(own.volumes).filter(([, { readOnly }]) => readOnly);
  return {
    ...route,
    preconditions,
    environment: { ...environment, profile, volumes: Object.fromEntries(volumes) },
    binding: { environmentKey: newKey(), parentKey: key } satisfies Binding,
  };
}

function assertWithinBudget(asked: JsonObject, own: JsonObject): void {
  const limits: JsonObject = budgetSchema.parse(own);
  for (const [field, value] of Object.entries(asked)) {
    const limit = Number(limits[field] ?? Number.POSITIVE_INFINITY);
    if (field === 'diskMb' && value !== limit)
      throw invalid(['resourceBudget', field], `is the environment's, ${limit}; leave it out`);
    if (Number(value) > limit)
      throw invalid(['resourceBudget', field], `cannot pass the environment's, ${limit}`);
  }
}

async function bindToProcess(
  { operations, environments, carriedProcesses }: Ledger,
  tenant: string,
  route: Route,
  request: ExecutionRequest & { actionType: 'process' },
): Promise<Route> {
  const { operationId, op } = request.actionPayload;
  const named = await operations.find(tenant, operationId);
  if (!named?.backgroundProcess || !named.environmentKey) {
    throw new WritError(
      'not_found',
      `Tenant ${tenant} has no operation ${operationId} that left a process running. Name a background action, once it has started.`,
    );
  }
  const { id } = request.environment;
  const own = await environments.get(named.environmentKey);
  // A resume or a fork from memory has a copy of the process, under an operation of its own.
  const persistent =
    (id ?? own.environmentId) === own.environmentId ? own : await environments.find(tenant, String(id));
  const owner = persistent && (await carriedProcesses.latestIn(named, persistent.key));
  if (!owner) throw invalid(['environment', 'id'], `is not where ${operationId} ran; leave it out`);
  const bound = bindToEnvironment(await withWidenings(environments, persistent), route, request);
  // Input can make a process use its own network rules, so copy those rules in: the ticket must cover them.
  const ownRoute: Route = await operations.routeOf(owner.key);
  const widenings = await environments.wideningsOf(persistent);
  const added =
    widenings.length > 0 && followsWidenings(await parseRouteWithinTime(ownRoute)) ? widenings : [];
  const network = ['write', 'attach'].includes(op)
    ? widenedNetwork(ownRoute.environment?.network, added)
    : undefined;
  const binding = {
    environmentKey: persistent.key,
    sandboxId: owner.sandboxId ?? owner.key,
    processKey: owner.key,
  } satisfies Binding;
  return { ...bound, environment: { ...bound.environment, network }, binding };
}
