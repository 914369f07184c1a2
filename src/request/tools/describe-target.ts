import { destinationOf } from '../../channels/actions.js';
import { duration } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { isWrite } from '../../shared/network/intent.js';
import type { Target } from '../../shared/network/targets.js';
import { risks } from '../../shared/ticket.js';
import {
  capabilityNameOf,
  type PinnedTool,
  type Recoverability,
  type TargetListing,
  type TargetTools,
  type ToolDefinition,
  type ToolListing,
} from '../../shared/tools.js';
import { unfilledRoutesOf } from '../capabilities.js';
import { findUnfillableInput } from '../input-paths.js';
import type { RepeatSettings } from '../repeats.js';
import { choiceOf, hasTools, matcherOf, settingsOf, type ToolTarget } from './settings.js';
import { repeatSettingsOf } from './tool-call.js';

/** A URL's path or a command's arguments may hold a key, so only the origin or the program is shown. */
function addressOf(target: Target): string | undefined {
  if ('origin' in target) return target.origin;
  if (target.kind === 'stdio') return target.mcp.argv?.[0] ?? target.mcp.command?.trim().split(/\s/)[0];
  if (target.kind === 'tcp') return target.tcp;
  return target.kind === 'ssh' ? target.ssh.authority : undefined;
}

export function listingOfTarget(name: string, target: Target): TargetListing {
  const toolsFrom = hasTools(target) ? (target.kind === 'http' ? 'openapi' : 'mcp') : undefined;
  return { name, kind: target.kind, address: addressOf(target), risk: target.risk, toolsFrom };
}

/** A request that reaches the target and changes nothing. Undefined if Writ knows of none. */
export function testRequestOf(name: string, target: Target): JsonObject | undefined {
  const action = (actionType: string, fields: JsonObject): JsonObject => ({
    actionType,
    actionPayload: { target: name, ...fields },
  });
  if ('mcp' in target) return action('mcp', { list: true });
  if (target.kind === 'http') return action('http', { method: 'HEAD', url: target.origin });
  if (target.kind === 'ssh') return target.reads[0] ? action('ssh', { command: target.reads[0] }) : undefined;
  return target.kind === 'tcp' ? undefined : action('sql', { query: 'SELECT 1' });
}

function recoverabilityOf(
  target: Target,
  hasLookup: boolean,
  isTransaction = true,
): Recoverability | undefined {
  if (hasLookup) return 'lookup';
  if (target.kind === 'postgres' || (target.kind === 'mysql' && target.commitTable))
    return isTransaction ? 'transaction' : undefined;
  return 'idempotency' in target && target.idempotency ? 'idempotency' : undefined;
}

/** The operator's capabilities that write to the target. */
export function capabilitiesWritingTo(
  name: string,
  { capabilities, targets }: RepeatSettings,
): { name: string; recoveredBy?: Recoverability }[] {
  return Object.entries(capabilities).flatMap(([capability, definition]) => {
    const found = unfilledRoutesOf(definition).flatMap((route) => {
      const destination = destinationOf(route, { targets, network: route.environment.network });
      if (destination?.name !== name || !destination.writes || !destination.target) return [];
      const isTransaction = route.actionType === 'sql' && route.actionPayload.transaction !== false;
      return [recoverabilityOf(destination.target, route.recovery.lookup !== undefined, isTransaction)];
    });
    if (found.length === 0) return [];
    return [{ name: capability, recoveredBy: found.includes(undefined) ? undefined : found[0] }];
  });
}

function isWriteTool(target: ToolTarget, { name, http }: ToolDefinition): boolean {
  if (target.kind !== 'http') return !target.reads.includes(name);
  const url = new URL(target.origin + String(http?.path));
  return isWrite({ url, method: String(http?.method).toUpperCase(), headers: {} }, target.reads);
}

function listingOfTool(
  targetName: string,
  target: ToolTarget,
  definition: ToolDefinition,
  defaultWindowMs: number,
): ToolListing {
  const { http, execution, ...shown } = definition;
  const { risk: own = 'low', recovery } = settingsOf(target, definition.name);
  const { key, repeatWindow } = repeatSettingsOf({ target, definition });
  const writes = isWriteTool(target, definition);
  const ofTarget = target.risk[writes ? 'write' : 'read'];
  return {
    ...shown,
    capability: capabilityNameOf(targetName, definition.name),
    writes,
    risk: risks.indexOf(own) > risks.indexOf(ofTarget) ? own : ofTarget,
    ...(writes && {
      key,
      repeatWindowMs: duration.optional().parse(repeatWindow) ?? defaultWindowMs,
      recoveredBy: recoverabilityOf(target, (recovery as JsonObject | undefined)?.lookup !== undefined),
    }),
  };
}

/** Settings that name no tool, or an argument that a call may lack. Either would silently leave a tool unprotected. */
function warningsOn(target: ToolTarget, pinned: PinnedTool[]): string[] {
  const names = pinned.map(({ name }) => name);
  const unmatched = (
    field: string,
    given: string[],
    matcher = (one: string) => (name: string) => name === one,
  ) => given.filter((one) => !names.some(matcher(one))).map((one) => `${field}: "${one}" matches no tool`);
  const unfillable = pinned.flatMap(({ name, pinned: version }) => {
    const flaw = version && findUnfillableInput(settingsOf(target, name), version.definition.inputSchema);
    return flaw
      ? [`tools.${name}: ${flaw.message.replace(/; .*/, '')}, so a call without it is refused`]
      : [];
  });
  return [
    ...unmatched('reads', target.kind === 'http' ? [] : target.reads),
    ...unmatched('tools', Object.keys(target.tools ?? {})),
    ...unmatched('includeTools', target.includeTools ?? [], matcherOf),
    ...unmatched('excludeTools', target.excludeTools ?? [], matcherOf),
    ...unfillable,
  ];
}

/** Sorts the tools of a target's last listing into those that callers may use and those that are held back. */
export function toolsOfTarget(
  targetName: string,
  target: ToolTarget,
  pinned: PinnedTool[],
  defaultWindowMs: number,
): Omit<TargetTools, 'skipped'> {
  const isChosen = choiceOf(target);
  const chosen = pinned.filter(({ name }) => isChosen(name));
  const usable = chosen.flatMap((tool) =>
    tool.pinned && !tool.held
      ? [listingOfTool(targetName, target, tool.pinned.definition, defaultWindowMs)]
      : [],
  );
  const tools = usable.filter(({ writes }) => !(writes && target.onlyCapabilities));
  const denied = usable.length - tools.length;
  return {
    tools,
    held: chosen.flatMap(({ name, pinned: version, held }) =>
      held ? [{ name, pin: held.pin, pinned: version?.definition, offered: held.definition }] : [],
    ),
    warnings: [
      ...(pinned.length > 0 ? warningsOn(target, pinned) : []),
      ...(denied > 0 ? [`onlyCapabilities leaves out the tools that write (${denied})`] : []),
    ],
  };
}
