import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import type { SkippedTool, TargetDetails, TargetListing } from '../shared/tools.js';
import { type Connection, sendForJson } from './transport.js';

const pathOf = (name: string, rest = ''): string => `/v1/targets/${encodeURIComponent(name)}${rest}`;

/** The operator's targets, and their tools. */
export class Targets {
  constructor(
    private readonly connection: Connection,
    private readonly run: (request: JsonObject) => Promise<Observation>,
  ) {}

  async list(): Promise<TargetListing[]> {
    return (await sendForJson<{ targets: TargetListing[] }>(this.connection, '/v1/targets')).targets;
  }

  /** Reads a target without connecting to it. An MCP target's tools are those of its last listing. */
  get(name: string): Promise<TargetDetails> {
    return sendForJson(this.connection, pathOf(name));
  }

  /**
   * Asks an MCP target for its tools, which pins them the first time, and then reads the target. If `listing` has an
   * error, the tools are those of the last listing that worked.
   */
  async refresh(name: string, identity?: JsonObject): Promise<TargetDetails & { listing: Observation }> {
    const listing = await this.run({
      actionType: 'mcp',
      actionPayload: { target: name, list: true },
      identity,
    });
    const skipped = (listing.result?.skipped ?? []) as unknown as SkippedTool[];
    return { ...(await this.get(name)), skipped, listing };
  }

  /** Pins held definitions. `pins` has the `pin` of each, by its tool's name. */
  async accept(name: string, pins: Record<string, string>): Promise<void> {
    await sendForJson(this.connection, pathOf(name, '/accept'), { method: 'POST', json: { pins } });
  }
}
