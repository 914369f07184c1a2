import { parseDuration } from '../../shared/duration.js';
import { hasCode } from '../../shared/errors.js';
import { asJson, type JsonObject } from '../../shared/json.js';
import { type CommonOptions, connect } from '../connect.js';
import { recordChange, recordCreation } from '../copy/baseline.js';
import { printJson, printList } from '../print.js';
import { checkDraft } from '../request-file.js';
import { exitZeroCheck } from '../run-request.js';
import { prepareSandboxRequest } from '../sandbox-draft.js';
import { numberOf, type SandboxOptions } from '../sandbox-flags.js';
import { printOutcome, submitAndWait } from '../submit-and-wait.js';

interface LifetimeOptions extends CommonOptions {
  ttl?: string;
  idle?: string;
  isolation?: string;
  image?: string;
  name?: string;
  disk?: string;
  persistence?: string;
  filesOnly?: boolean;
}

interface CreateOptions extends SandboxOptions, LifetimeOptions {
  run?: string;
  kind?: string;
  profile?: string;
  start?: string;
  ready?: string[];
  readyPort?: string[];
}

const secondsOf = (text: string | undefined, flag: string): number | undefined =>
  text === undefined ? undefined : parseDuration(text, flag) / 1000;

const lifetimeOf = ({ ttl, idle, isolation, image, persistence }: LifetimeOptions): JsonObject => ({
  persistence,
  ttlSeconds: secondsOf(ttl, '--ttl'),
  idleSeconds: secondsOf(idle, '--idle'),
  isolation,
  imageRef: image,
});

export async function create(file: string | undefined, options: CreateOptions): Promise<number> {
  const { name, run, kind, profile, start, ready = [], readyPort = [] } = options;
  const portOpenCheck = (port: string): JsonObject => ({
    name: `port ${port} is open`,
    probe: { actionType: 'tcp', actionPayload: { port: numberOf(port, '--ready-port') } },
    expect: { '$.open': true },
  });
  const checks = [...readyPort.map(portOpenCheck), ...ready.map((command) => exitZeroCheck(command))];
  const { client, draft, sent } = await prepareSandboxRequest(file, options, {
    runId: run,
    actionType: 'environment',
    actionPayload: { op: 'create' },
    environment: {
      ...lifetimeOf(options),
      id: name,
      kind,
      profile,
      start,
      readiness: checks.length > 0 ? checks : undefined,
    },
  });
  const observation = await submitAndWait(client, draft);
  await recordCreation(client, observation, sent);
  return printOutcome(observation, options);
}

async function changeEnvironment(
  id: string,
  actionPayload: JsonObject,
  options: LifetimeOptions,
): Promise<number> {
  const environment = asJson({ ...lifetimeOf(options), id });
  const { draft } = checkDraft(
    {
      actionType: 'environment',
      actionPayload: { ...actionPayload, ...(options.filesOnly && { filesOnly: true }) },
      environment,
      resourceBudget: { diskMb: numberOf(options.disk, '--disk') },
    },
    options,
  );
  const client = await connect(options, { startIfDown: true });
  // Ignore an unknown id here: the operation reports it.
  const before = await client.environment(id).catch((error) => {
    if (!hasCode(error, 'not_found')) throw error;
  });
  const observation = await submitAndWait(client, draft);
  if (before) await recordChange(before, observation);
  return printOutcome(observation, options);
}

export const snapshot = (id: string, options: LifetimeOptions): Promise<number> =>
  changeEnvironment(id, { op: 'snapshot' }, options);
export const pause = (id: string, options: LifetimeOptions): Promise<number> =>
  changeEnvironment(id, { op: 'pause' }, options);
export const resume = (id: string, options: LifetimeOptions): Promise<number> =>
  changeEnvironment(id, { op: 'resume' }, options);
export const fork = (id: string, options: LifetimeOptions): Promise<number> =>
  changeEnvironment(id, { op: 'fork', as: options.name }, options);
export const destroy = (id: string, options: CommonOptions & { discard?: boolean }): Promise<number> =>
  changeEnvironment(id, { op: 'destroy', discard: options.discard }, options);

export const allow = (id: string, rules: string[], options: CommonOptions): Promise<number> =>
  changeEnvironment(id, { op: 'allow', rules }, options);

export async function get(id: string, options: CommonOptions): Promise<void> {
  await printJson(await (await connect(options)).environment(id));
}

export async function ls(options: CommonOptions & { all?: boolean }): Promise<void> {
  await printList(await (await connect(options)).listEnvironments({ all: options.all }), options, {
    ENVIRONMENT: (one) => one.environmentId,
    STATE: (one) => one.state,
    'LAST ACTIVE': (one) => one.activeAt,
    EXPIRES: (one) => one.expiresAt,
    RUN: (one) => one.runId,
  });
}
