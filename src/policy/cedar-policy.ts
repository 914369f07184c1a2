import { readFileSync } from 'node:fs';
import {
  type Context,
  type DetailedError,
  policySetTextToParts,
  policyToJson,
  preparsePolicySet,
  statefulIsAuthorized,
} from '@cedar-policy/cedar-wasm/nodejs';
import { actionTypes } from '../channels/actions.js';
import { needsOf } from '../request/needs.js';
import { mergeGrants } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import { grantsOfHazards, type Hazards } from '../request/sql/hazards.js';
import { WritError } from '../shared/errors.js';
import { sha256 } from '../shared/fingerprint.js';
import { modelApiNames } from '../shared/network/model-apis.js';
import { INTERNET, registryNames, type Targets } from '../shared/network/targets.js';
import type { Identity } from '../shared/record.js';
import { oneLine } from '../shared/text.js';
import type { Grant } from '../shared/ticket.js';
import { asCedar, asDecimals } from './cedar-values.js';
import { type Question, questionsOf } from './questions.js';

const PERMIT_ALL = 'permit (principal, action, resource);';

/** The fields of `context` that a rule may read. */
const FACTS = [
  'tenant',
  'onBehalfOf',
  'token',
  'risk',
  'writes',
  'scopes',
  'isolation',
  'image',
  'network',
  'part',
  'capability',
  'input',
  'decimal',
  'command',
  'path',
  'ttlSeconds',
  'approved',
];

export interface PolicySource {
  files: { name: string; text: string }[];
  /** The operator's label for this version of the files. */
  version?: string;
}

export interface Caller {
  identity: Identity;
  /** The name of the caller's API token. */
  token?: string;
  ttlSeconds: number;
}

export interface Decision {
  verdict: 'allow' | 'approval' | 'deny';
  reasons: string[];
  grant: Grant;
}

const invalid = (message: string): WritError => new WritError('invalid_config', message);

/**
 * Evaluates Writ's built-in Cedar rules together with the operator's. The version is a hash of their text.
 */
export class CedarPolicy {
  readonly version: string;
  /** Each rule's `@reason` annotation, by policy id. */
  readonly #reasons = new Map<string, string>();
  readonly #hasOperatorRules: boolean;

  constructor(
    { files, version }: PolicySource,
    private readonly targets: Targets,
  ) {
    this.#hasOperatorRules = files.length > 0;
    const own = readFileSync(new URL('./default.cedar', import.meta.url), 'utf8');
    const base = { name: "Writ's own policy", text: this.#hasOperatorRules ? own : own + PERMIT_ALL };
    // Normalise line ends, so that they do not change the version. Cedar also refuses a carriage return in a
    // string.
    const all = [base, ...files].map(({ name, text }) => ({ name, text: text.replace(/\r\n?/g, '\n') }));
    const hash = sha256(JSON.stringify(all.map(({ text }) => text))).slice(0, 16);
    this.version = version ? `${version}+${hash}` : hash;
    const rules = all.flatMap((file) => this.#read(file));
    if (!rules.some(({ permits }) => permits))
      throw invalid(
        `policy.files permit nothing, so all would be denied. To only forbid, add the line: ${PERMIT_ALL}`,
      );
    preparsePolicySet(this.version, {
      staticPolicies: Object.fromEntries(rules.map(({ id, rule }) => [id, rule])),
    });
  }

  /**
   * A request needs approval if it is denied now, but would be allowed with `context.approved` set to true.
   */
  decide(routes: ExecutionRequest[], caller: Caller, hazards: Hazards = new Map()): Decision {
    const grant = mergeGrants([
      ...routes.map((route) => needsOf(route, this.targets).grant),
      ...grantsOfHazards(hazards),
    ]);
    const approvalReasons = new Set<string>();
    for (const route of routes) {
      for (const question of questionsOf(route, this.targets, hazards)) {
        const context = this.#contextOf(question, route, grant, caller);
        const denialReasons = (approved: boolean): string[] =>
          this.#denialReasons(question, caller, { ...context, approved });
        const withoutApproval = denialReasons(false);
        const whenApproved = withoutApproval.length > 0 ? denialReasons(true) : [];
        const hazard = withoutApproval.length > 0 && question.hazard ? [question.hazard] : [];
        if (whenApproved.length > 0) return { verdict: 'deny', reasons: [...whenApproved, ...hazard], grant };
        for (const reason of [...withoutApproval, ...hazard]) approvalReasons.add(reason);
      }
    }
    return { verdict: approvalReasons.size > 0 ? 'approval' : 'allow', reasons: [...approvalReasons], grant };
  }

  #contextOf(
    { action, target, input, hazard, ...facts }: Question,
    route: ExecutionRequest,
    { scopes }: Grant,
    caller: Caller,
  ): Context {
    const {
      identity: { tenant, onBehalfOf },
      token,
      ttlSeconds,
    } = caller;
    // The built-in rules read only these two facts, so skip converting an input that may be megabytes.
    if (!this.#hasOperatorRules) return { risk: facts.risk, ttlSeconds };
    const { isolation, imageRef: image, network } = route.environment;
    const more = { tenant, onBehalfOf, token, ttlSeconds, scopes, isolation, image, network: network.mode };
    return {
      ...(asCedar({ ...facts, ...more, capability: route.capability?.name, input }) as Context),
      decimal: asDecimals(input),
    };
  }

  /** The reasons why Cedar denies the question. Empty if Cedar allows it. */
  #denialReasons({ action, target }: Question, { identity }: Caller, context: Context): string[] {
    const answer = statefulIsAuthorized({
      preparsedPolicySetId: this.version,
      principal: { type: 'Subject', id: identity.subject },
      action: { type: 'Action', id: action },
      resource: { type: 'Target', id: target },
      context,
      entities: [],
    });
    const withActionAndTarget = (reasons: string[]): string[] =>
      reasons.map((reason) => `${oneLine(reason, 400)} (${action} at ${target})`);
    if (answer.type === 'failure') return withActionAndTarget(answer.errors.map((error) => error.message));
    const { decision, diagnostics } = answer.response;
    // Deny on an evaluation error, because Cedar would skip the failing rule even if it is a `forbid`.
    if (diagnostics.errors.length > 0)
      return withActionAndTarget(
        diagnostics.errors.map(({ policyId, error }) => `${policyId} cannot be evaluated: ${error.message}`),
      );
    if (decision === 'allow') return [];
    const reasons = diagnostics.reason.map((id) => this.#reasons.get(id) ?? `${id} forbids it`).sort();
    return withActionAndTarget(reasons.length > 0 ? reasons : ['no rule permits it']);
  }

  #read({ name, text }: PolicySource['files'][number]): { id: string; rule: string; permits: boolean }[] {
    const parts = policySetTextToParts(text);
    if (parts.type === 'failure')
      throw invalid(`${name} is not valid Cedar: ${describe(parts.errors, text)}. Correct it.`);
    if (parts.policy_templates.length > 0)
      throw invalid(`${name} holds a Cedar template, which Writ does not support. Write it as a plain rule.`);
    return parts.policies.map((rule) => {
      const parsed = policyToJson(rule);
      if (parsed.type === 'failure')
        throw invalid(`${name} is not valid Cedar: ${describe(parsed.errors, rule)}. Correct it.`);
      this.#assertKnownNames(name, parsed.json);
      const { annotations, effect } = parsed.json;
      const before = text.slice(0, text.indexOf(rule)).split('\n');
      const id = `the rule at ${name}:${before.length}:${(before.at(-1)?.length ?? 0) + 1}`;
      if (annotations?.reason) this.#reasons.set(id, annotations.reason);
      return { id, rule, permits: effect === 'permit' };
    });
  }

  /**
   * Rejects unknown actions, targets and facts, because a `forbid` with a misspelt name would never apply.
   */
  #assertKnownNames(file: string, policy: object): void {
    const known: Record<string, string[] | undefined> = {
      Action: [...actionTypes, 'capability'],
      Target: [...Object.keys(this.targets), 'sandbox', INTERNET, ...registryNames, ...modelApiNames],
    };
    // `JSON.stringify` is used only to visit every node of the policy.
    JSON.stringify(policy, (key, value) => {
      const { type, id, left, attr, entity_type: kind } = value ?? {};
      const [fact] = left?.Var === 'context' && attr ? [attr].flat() : [];
      if (fact && !FACTS.includes(fact))
        throw invalid(`${file} reads context.${fact}, which does not exist. Use one of ${FACTS.join(', ')}.`);
      if (typeof kind === 'string' && kind !== 'Subject' && !known[kind])
        throw invalid(`${file} names the type ${kind}, which does not exist. Use Subject, Action or Target.`);
      if (typeof type !== 'string' || typeof id !== 'string' || key === 'annotations') return value;
      if (type === 'Subject' || known[type]?.includes(id)) return value;
      const choices = known[type]?.join(', ') ?? 'the types Subject, Action and Target';
      throw invalid(`${file} names ${type}::"${id}", which does not exist. Use one of ${choices}.`);
    });
  }
}

function describe(errors: DetailedError[], text: string): string {
  const lineAt = (offset: number): number =>
    Buffer.from(text).subarray(0, offset).toString().split('\n').length;
  return errors
    .slice(0, 3)
    .map(({ message, sourceLocations: [where] = [] }) =>
      where ? `line ${lineAt(where.start)}: ${message}` : message,
    )
    .join('; ');
}
