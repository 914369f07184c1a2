import { type Capabilities, routesOf } from '../../../request/capabilities.js';
import type { CapabilityCall, ExecutionRequest } from '../../../request/request.js';
import { choiceOf, hasTools } from '../../../request/tools/settings.js';
import { repeatSettingsOf, type Tool, toolRouteOf } from '../../../request/tools/tool-call.js';
import { WritError } from '../../../shared/errors.js';
import { type JsonObject, ownValue } from '../../../shared/json.js';
import type { Targets } from '../../../shared/network/targets.js';
import { toolChangedMessage, toolNamedBy } from '../../../shared/tools.js';
import type { Ledger } from '../ledger.js';
import { type RequestedUndo, requestedUndoOf } from '../sagas/whole-undo.js';
import type { ToolPins } from './tool-pins.js';

interface Configured {
  capabilities: Capabilities;
  targets: Targets;
}

/**
 * A request's routes, and the capabilities in which to look up its rules for repeats. A target's tool is a capability
 * that comes from the tool's pinned definition, instead of from writ.yaml.
 */
export async function resolveCall(
  { capabilities, targets }: Configured,
  ledger: Ledger,
  tenant: string,
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
): Promise<{ routes: JsonObject[]; capabilities: Capabilities; undo?: RequestedUndo }> {
  if (request.actionType === 'capability' && request.compensates !== undefined) {
    const undo = await requestedUndoOf(ledger, tenant, sent, request);
    // An undo has no rules for repeats: its operationId keeps it from running twice.
    return { routes: undo.routes, capabilities: {}, undo };
  }
  const named = request.actionType === 'capability' && toolNamedBy(request.actionPayload.name);
  if (!named) return { routes: await routesOf(tenant, sent, request, capabilities), capabilities };
  const tool = await findTool(targets, ledger.toolPins, tenant, named);
  return {
    routes: [await toolRouteOf(tenant, sent, request, tool)],
    capabilities: { [request.actionPayload.name]: repeatSettingsOf(tool) },
  };
}

async function findTool(
  targets: Targets,
  toolPins: ToolPins,
  tenant: string,
  { target: targetName, tool: name }: { target: string; tool: string },
): Promise<Tool> {
  const refuse = (why: string): WritError => new WritError('invalid_request', `actionPayload.name: ${why}.`);
  const target = ownValue(targets, targetName);
  if (!target || !hasTools(target))
    throw refuse(`no target with tools is named "${targetName}". \`writ target ls\` lists the targets`);
  const found = choiceOf(target)(name)
    ? await toolPins.find({ tenant, target: targetName }, name)
    : undefined;
  // A pin may be from before the target was changed between MCP and OpenAPI.
  const isOfOtherKind = found?.pinned && !found.pinned.definition.http !== (target.kind !== 'http');
  if (found?.held || isOfOtherKind) throw new WritError('tool_changed', toolChangedMessage(targetName, name));
  // An MCP server is asked again before each call, and may list other tools for each user.
  if (!found?.pinned || (target.kind === 'http' && !found.isOffered))
    throw refuse(
      `${targetName} has no tool "${name}". \`writ target test ${targetName}\` lists and pins its tools`,
    );
  return { targetName, target, ...found.pinned };
}
