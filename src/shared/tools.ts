import { fingerprintOf } from './fingerprint.js';
import type { JsonObject } from './json.js';
import type { TicketClaims } from './ticket.js';

/** A tool as its target describes it: an MCP server's tool, or an operation of an OpenAPI document. */
export interface ToolDefinition {
  name: string;
  title?: string;
  description?: string;
  /** A JSON Schema for the arguments. */
  inputSchema: JsonObject;
  outputSchema?: JsonObject;
  annotations?: JsonObject;
  /** MCP's `execution`, which says whether the tool runs as a task. */
  execution?: JsonObject;
  /** How to build the request of an OpenAPI operation. */
  http?: JsonObject;
}

/** A tool or operation that Writ cannot offer. */
export interface SkippedTool {
  name: string;
  reason: string;
}

/** Everything that a target offers at one moment. */
export interface OfferedTools {
  tools: ToolDefinition[];
  skipped: SkippedTool[];
}

/** The hash by which a definition is pinned. It is stored, so a change needs a migration. */
export const pinOf = (definition: ToolDefinition): string => fingerprintOf(definition);

interface ToolVersion {
  pin: string;
  definition: ToolDefinition;
}

/** A tool as the ledger has it. */
export interface PinnedTool {
  name: string;
  /** The accepted definition. Absent for a tool that appeared after the first listing. */
  pinned?: ToolVersion;
  /** The definition that waits for the operator. */
  held?: ToolVersion;
  /** Whether the target's last listing had the tool. */
  isOffered: boolean;
}

/** How Writ settles a write whose answer is lost. */
export type Recoverability = 'lookup' | 'idempotency' | 'transaction';

/** A tool that callers may use, with its pinned definition and the operator's settings. */
export interface ToolListing extends Omit<ToolDefinition, 'http' | 'execution'> {
  /** The name under which it is called as a capability. */
  capability: string;
  writes: boolean;
  risk: TicketClaims['risk'];
  key?: string;
  /** How long an identical call returns the first call's result. Absent for a read. */
  repeatWindowMs?: number;
  /** Absent if only a person can settle a lost answer. */
  recoveredBy?: Recoverability;
}

/** A tool that is new, or differs from its pin, and waits for the operator. */
export interface HeldTool {
  name: string;
  /** The hash of `offered`, which accepting it needs. */
  pin: string;
  /** Absent for a new tool. */
  pinned?: ToolDefinition;
  offered: ToolDefinition;
}

export interface TargetTools {
  tools: ToolListing[];
  held: HeldTool[];
  skipped: SkippedTool[];
  /** Mistakes in the target's settings, such as a name that matches no tool. */
  warnings: string[];
}

/** A configured target, without its credentials. */
export interface TargetListing {
  name: string;
  kind: string;
  /** Absent where the address is a secret. */
  address?: string;
  risk: { read: TicketClaims['risk']; write: TicketClaims['risk'] };
  /** Where its tools come from. Absent if it has none. */
  toolsFrom?: 'mcp' | 'openapi';
}

export interface TargetDetails extends TargetListing, TargetTools {
  /** The operator's capabilities that write to the target. */
  capabilities: { name: string; recoveredBy?: Recoverability }[];
  /** A request that reaches the target and changes nothing, if Writ knows of one. */
  testRequest?: JsonObject;
}

/** A tool is called as the capability `TARGET:TOOL`. No name in writ.yaml can hold a colon. */
export const capabilityNameOf = (target: string, tool: string): string => `${target}:${tool}`;

/** The target and tool in a capability's name. Undefined for one of the operator's own capabilities. */
export function toolNamedBy(capability: string): { target: string; tool: string } | undefined {
  const colon = capability.indexOf(':');
  return colon < 0 ? undefined : { target: capability.slice(0, colon), tool: capability.slice(colon + 1) };
}

export const toolChangedMessage = (target: string, tool: string): string =>
  `The tool ${tool} of ${target} is not as it was when it was pinned, so it is held back and nothing was sent. Ask the operator to review it with \`writ target accept ${target}\`.`;
