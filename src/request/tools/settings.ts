import { RE2JS } from 're2js';
import { z } from 'zod';
import { duration } from '../../shared/fields.js';
import { ownValue } from '../../shared/json.js';
import type { Target, Targets } from '../../shared/network/targets.js';
import type { ToolFields, ToolSettings } from '../../shared/network/tool-fields.js';
import { findPlaceholderOf } from '../../shared/placeholder-syntax.js';
import { risks } from '../../shared/ticket.js';
import { shapedAs } from '../../shared/validate.js';
import { businessKey, type Capabilities, findCapabilityMistake } from '../capabilities.js';
import { routeFields } from '../request.js';

/** A target whose tools Writ can serve: an MCP server, or an HTTP target with an OpenAPI document. */
export type ToolTarget = Extract<Target, { reads: unknown[] }> &
  ToolFields & { kind: Exclude<Target['kind'], 'ssh'> };

export const hasTools = (target: Target): target is ToolTarget =>
  'mcp' in target || (target.kind === 'http' && target.openapi !== undefined);

const { timeoutMs, preconditions, expectedEvidence, recovery } = routeFields;

/** One entry of a target's `tools`. It is kept as written, like a capability. */
export const toolSettingsSchema = shapedAs(
  z
    .strictObject({
      risk: z.enum(risks).optional(),
      key: businessKey.optional(),
      repeatWindow: duration.optional(),
      timeoutMs,
      preconditions,
      expectedEvidence,
      recovery,
    })
    .superRefine(({ recovery: { lookup } }, context) => {
      const path = findPlaceholderOf('operationId', { recovery: { lookup } });
      const message =
        'looks for {{operationId}}, which a tool never sends, so it could never match; look for {{input.path}}, or write a capability';
      if (path) context.addIssue({ code: 'custom', message, path });
    }),
) as z.ZodType<ToolSettings>;

export const settingsOf = (target: ToolTarget, tool: string): ToolSettings =>
  ownValue(target.tools ?? {}, tool) ?? {};

/** Returns a test of a tool's name against a pattern, in which `*` stands for anything. */
export function matcherOf(pattern: string): (tool: string) => boolean {
  if (pattern === '*') return () => true;
  const expression = RE2JS.compile(pattern.split('*').map(RE2JS.quote).join('.*'), RE2JS.DOTALL);
  return (tool) => expression.matches(tool);
}

/** Returns a test of whether the operator's `includeTools` and `excludeTools` choose a tool. */
export function choiceOf({ includeTools = ['*'], excludeTools = [] }: ToolTarget): (tool: string) => boolean {
  const [included, excluded] = [includeTools.map(matcherOf), excludeTools.map(matcherOf)];
  return (tool) => included.some((matches) => matches(tool)) && !excluded.some((matches) => matches(tool));
}

/** Finds the mistakes in targets' tool settings that show without the tools' definitions. */
export function findToolMistakes(targets: Targets): { message: string; path: string[] }[] {
  return Object.entries(targets).flatMap(([name, target]) => {
    if (!hasTools(target)) {
      const field = ['tools', 'includeTools', 'excludeTools'].find((one) => one in target);
      return field
        ? [{ message: 'needs `openapi`, which says what the tools are', path: [name, field] }]
        : [];
    }
    return Object.entries(target.tools ?? {}).flatMap(([tool, settings]) => {
      const action =
        target.kind === 'http'
          ? { actionType: 'http', actionPayload: { target: name, method: 'POST', url: target.origin } }
          : { actionType: 'mcp', actionPayload: { target: name, tool } };
      const message = findCapabilityMistake({ ...settings, action } as Capabilities[string], targets);
      return message ? [{ message, path: [name, 'tools', tool] }] : [];
    });
  });
}
