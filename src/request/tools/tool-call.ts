import { hasCode, WritError } from '../../shared/errors.js';
import { asJson, type JsonObject } from '../../shared/json.js';
import { capabilityNameOf, type ToolDefinition } from '../../shared/tools.js';
import { type Capabilities, operatorAndCallerChecks } from '../capabilities.js';
import { httpPayloadOf } from '../openapi/build-request.js';
import { assertFillable } from '../placeholders.js';
import type { CapabilityCall } from '../request.js';
import { checkArguments, inputOf } from './arguments.js';
import { settingsOf, type ToolTarget } from './settings.js';

/** A target's tool, with the definition that was pinned. */
export interface Tool {
  targetName: string;
  target: ToolTarget;
  definition: ToolDefinition;
  pin: string;
}

/** Whether the server says that the tool only reads. Writ still counts the tool as a write. */
const hasReadOnlyHint = ({ http, annotations }: ToolDefinition): boolean =>
  !http && annotations?.readOnlyHint === true;

/**
 * The settings by which repeats of the tool are recognised. A finished call of a tool with the read-only hint is
 * never merged, since its earlier result may be out of date.
 */
export function repeatSettingsOf({
  target,
  definition,
}: Pick<Tool, 'target' | 'definition'>): Capabilities[string] {
  const { key, repeatWindow = hasReadOnlyHint(definition) ? '0s' : undefined } = settingsOf(
    target,
    definition.name,
  );
  return { key, repeatWindow } as Capabilities[string];
}

function actionOf({ targetName, target, definition, pin }: Tool, given: JsonObject): object {
  const { name: tool, http } = definition;
  if (http && target.kind === 'http')
    return {
      actionType: 'http',
      actionPayload: httpPayloadOf(http, given, { name: targetName, origin: target.origin }),
    };
  const readOnlyHint = hasReadOnlyHint(definition) || undefined;
  return {
    actionType: 'mcp',
    actionPayload: { target: targetName, tool, arguments: given, pin, readOnlyHint },
  };
}

/** The route of a call of a tool, in the same form as that of one of the operator's capabilities. */
export async function toolRouteOf(
  tenant: string,
  { deduplicate, repeatOf, ...sent }: JsonObject,
  { operationId, actionPayload: { input: given } }: CapabilityCall,
  tool: Tool,
): Promise<JsonObject> {
  const { targetName, target, definition, pin } = tool;
  await checkArguments(tenant, given, definition.inputSchema, pin);
  const input = inputOf(given, definition);
  const { key, repeatWindow, risk = 'low', ...fields } = settingsOf(target, definition.name);
  try {
    assertFillable({ key, ...fields }, { operationId, input });
  } catch (error) {
    if (!hasCode(error, 'evidence_unavailable')) throw error;
    throw new WritError(
      'invalid_request',
      `The operator's key or checks for this tool need an argument: ${error.problem}. Add that argument.`,
    );
  }
  return asJson({
    ...sent,
    ...fields,
    ...actionOf(tool, given),
    ...operatorAndCallerChecks(fields, sent),
    capability: { name: capabilityNameOf(targetName, definition.name), risk, input },
  });
}
