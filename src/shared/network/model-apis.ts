import { z } from 'zod';
import { isObject, ownValue } from '../json.js';
import { secretsNamedIn } from '../secrets/template.js';
import { type HttpTarget, hasAddress, type Target, type Targets, targetSchema } from './targets.js';

const secret = (name: string): string => `\${secret:${name}}`;

/**
 * The built-in targets, as writ.yaml would declare them. A model call changes nothing at the provider, so it is
 * listed under `reads`: a client may then retry a broken stream, and a `:read` rule is enough for an agent.
 */
const declarations: Record<string, object> = {
  anthropic: {
    origin: 'https://api.anthropic.com',
    headers: { 'x-api-key': secret('anthropic-api-key') },
    placeholders: ['ANTHROPIC_API_KEY'],
    reads: ['POST /v1/messages', 'POST /v1/messages/count_tokens'],
  },
  openai: {
    origin: 'https://api.openai.com',
    headers: { Authorization: `Bearer ${secret('openai-api-key')}` },
    placeholders: ['OPENAI_API_KEY'],
    reads: ['POST /v1/responses', 'POST /v1/responses/compact', 'POST /v1/chat/completions'],
  },
  gemini: {
    origin: 'https://generativelanguage.googleapis.com',
    headers: { 'x-goog-api-key': secret('gemini-api-key') },
    placeholders: ['GEMINI_API_KEY'],
    reads: ['generateContent', 'streamGenerateContent', 'countTokens', 'batchEmbedContents'].map(
      (method) => `POST /v1beta/models/*:${method}`,
    ),
  },
};

export const modelApiNames = Object.keys(declarations);

let builtIn: Record<string, HttpTarget> | undefined;

/**
 * Finds the target that a network rule names: one from writ.yaml, or else a built-in model API.
 *
 * Unlike a configured target, a built-in one does not reserve its host, so a rule such as `api.openai.com` works
 * as for any public host, without the key. It is withdrawn if a configured target has its host or its secret,
 * because it would bypass that target's risk level.
 */
export function targetOfRule(targets: Targets, name: string): Target | undefined {
  const configured = ownValue(targets, name);
  if (configured || !modelApiNames.includes(name)) return configured;
  builtIn ??= z.record(z.string(), targetSchema()).parse(declarations) as Record<string, HttpTarget>;
  const api = builtIn[name] as HttpTarget;
  const hostOf = ({ origin }: { origin: string }): string => new URL(origin).hostname;
  const isRival = (other: Target): boolean =>
    ('origin' in other && hostOf(other) === hostOf(api)) ||
    secretsNamedIn(other).some((one) => secretsNamedIn(api).includes(one));
  return Object.values(targets).some(isRival) ? undefined : api;
}

/**
 * Completes each entry of `targets` that has a built-in target's name and only changes some of its settings, such
 * as `connectTo`. An entry with an address of its own gets nothing, so that the key never goes to another origin
 * unasked.
 */
export function withModelApiDefaults(targets: unknown): unknown {
  if (!isObject(targets)) return targets;
  const complete = (name: string, given: unknown): unknown =>
    modelApiNames.includes(name) && isObject(given) && !hasAddress(given)
      ? { ...declarations[name], ...given }
      : given;
  return Object.fromEntries(Object.entries(targets).map(([name, given]) => [name, complete(name, given)]));
}
