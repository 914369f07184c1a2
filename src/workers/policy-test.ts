import { z } from 'zod';
import type { Config } from '../config/config.js';
import type { Decision } from '../policy/cedar-policy.js';
import { routesOf } from '../request/capabilities.js';
import { parseRequest, parseRoute } from '../request/request.js';
import { hazardsOf } from '../request/sql/hazards.js';
import { DEFAULT_SUBJECT, DEFAULT_TENANT } from '../shared/defaults.js';
import { WritError } from '../shared/errors.js';
import { duration, identifier } from '../shared/fields.js';
import { isObject, type JsonObject } from '../shared/json.js';
import { validate } from '../shared/validate.js';
import { findGuardedWrite } from '../stores/ledger/access/only-capabilities.js';
import { loadPolicy } from './load-policy.js';

const cases = z
  .array(
    z.strictObject({
      name: z.string().optional(),
      request: z.record(z.string(), z.unknown()),
      expect: z.enum(['allow', 'approval', 'deny']).optional(),
      token: identifier.optional(),
      ttl: duration.default(900_000),
    }),
    'must be a request, or a list of { name, request, expect }',
  )
  .min(1, 'lists no case')
  .refine((all) => all.length === 1 || all.every(({ expect }) => expect), 'needs `expect` in every case');

export interface PolicyTestResult extends Pick<Decision, 'verdict' | 'reasons'> {
  name: string;
  expect?: Decision['verdict'];
  /** Absent when nothing was expected. */
  passed?: boolean;
}

/**
 * Evaluates the cases of `writ policy test`. There is no ledger, so environments, templates and `compensates` are not
 * looked up.
 */
export async function testPolicy(
  config: Config,
  document: unknown,
  what: string,
  tenant = DEFAULT_TENANT,
): Promise<{ version: string; results: PolicyTestResult[] }> {
  const policy = loadPolicy(config);
  const isRequest = isObject(document) && 'actionType' in document;
  const trials = validate(cases, isRequest ? [{ request: document }] : document, 'invalid_request', what).map(
    async ({ request: draft, expect, token, ttl, name }, at): Promise<PolicyTestResult> => {
      const title = name ?? `case ${at + 1}`;
      try {
        const sent = { operationId: 'policy-test', ...draft } as JsonObject;
        const request = parseRequest(sent);
        const identity = { tenant, subject: DEFAULT_SUBJECT, ...request.identity };
        const routes = (await routesOf(tenant, sent, request, config.capabilities)).map(parseRoute);
        const denial = sent.actionType !== 'capability' && findGuardedWrite(routes, config.targets);
        const hazards = await hazardsOf({ owner: tenant }, routes, config.targets);
        const { verdict, reasons }: Pick<Decision, 'verdict' | 'reasons'> = denial
          ? { verdict: 'deny', reasons: [denial] }
          : policy.decide(routes, { identity, token, ttlSeconds: Math.ceil(ttl / 1000) }, hazards);
        return { name: title, verdict, reasons, expect, passed: expect && expect === verdict };
      } catch (error) {
        throw error instanceof WritError
          ? new WritError(error.code, `${what}, ${title}: ${error.message}`)
          : error;
      }
    },
  );
  return { version: policy.version, results: await Promise.all(trials) };
}
