import { WritError } from '../../../shared/errors.js';
import type { Actor } from '../../../shared/record.js';
import { type PinnedTool, pinOf, type ToolDefinition } from '../../../shared/tools.js';
import { appendAudit } from '../../audit/audit-log.js';
import { batchesOf } from '../database/batches.js';
import { underLock } from '../database/locks.js';
import type { Database, Tables } from '../database/tables.js';

/** How many names one audit entry lists. */
const AUDITED_NAMES = 100;

export interface ToolOwner {
  tenant: string;
  target: string;
}

/** The gateway records a cached OpenAPI document at each listing, and hashing a large one takes a while. */
const knownPins = new WeakMap<ToolDefinition, string>();

function cachedPinOf(definition: ToolDefinition): string {
  const pin = knownPins.get(definition) ?? pinOf(definition);
  knownPins.set(definition, pin);
  return pin;
}

function fromRow({ name, pin, definition, offeredPin, heldDefinition }: Tables['toolPins']): PinnedTool {
  const versionOf = (hash: string | null, text: string | null): PinnedTool['pinned'] =>
    hash && text ? { pin: hash, definition: JSON.parse(text) } : undefined;
  return {
    name,
    pinned: versionOf(pin, definition),
    held: versionOf(offeredPin, heldDefinition),
    isOffered: offeredPin !== null,
  };
}

/**
 * The accepted definition of each target's tools, for each tenant. A model is shown only accepted definitions,
 * so a server cannot change what it tells the model without the operator's review.
 */
export class ToolPins {
  constructor(private readonly db: Database) {}

  /** Records a listing. The first one is pinned whole. After that, a new or changed tool is held back. */
  async record(owner: ToolOwner, tools: ToolDefinition[]): Promise<void> {
    const offered = tools.map((definition) => ({ definition, pin: cachedPinOf(definition) }));
    await underLock(this.db, `tools ${owner.tenant}`, async (db) => {
      const rows = await db
        .selectFrom('toolPins')
        .select(['name', 'pin', 'offeredPin'])
        .where((row) => row.and({ ...owner }))
        .execute();
      const stored = new Map(rows.map((row) => [row.name, row]));
      const update = (name: string, values: Partial<Tables['toolPins']>): Promise<unknown> =>
        db
          .updateTable('toolPins')
          .set(values)
          .where((row) => row.and({ ...owner, name }))
          .execute();
      const isFirst = rows.length === 0;
      const added: Tables['toolPins'][] = [];
      const changed: string[] = [];
      for (const [position, { definition, pin }] of offered.entries()) {
        const { name } = definition;
        const row = stored.get(name);
        stored.delete(name);
        if (row?.offeredPin === pin) continue;
        const text = JSON.stringify(definition);
        const isAccepted = isFirst || row?.pin === pin;
        const values = { offeredPin: pin, heldDefinition: isAccepted ? null : text, position };
        const accepted = isFirst ? { pin, definition: text } : { pin: null, definition: null };
        if (row) await update(name, values);
        else added.push({ ...owner, name, ...accepted, ...values });
        if (isFirst || !isAccepted) changed.push(name);
      }
      for (const batch of batchesOf(added)) await db.insertInto('toolPins').values(batch).execute();
      // A tool that is gone keeps its pin, so that it cannot come back changed. One with no pin is forgotten.
      for (const { name, offeredPin } of stored.values())
        if (offeredPin) await update(name, { offeredPin: null, heldDefinition: null });
      await db
        .deleteFrom('toolPins')
        .where((row) => row.and({ ...owner }))
        .where('pin', 'is', null)
        .where('offeredPin', 'is', null)
        .execute();
      if (changed.length === 0) return;
      await appendAudit(db, owner.tenant, {
        event: isFirst ? 'tools.pinned' : 'tools.held',
        details: { target: owner.target, count: changed.length, tools: changed.slice(0, AUDITED_NAMES) },
      });
    });
  }

  /** Pins held definitions, given by name and hash. Accepts none of them if any has changed since. */
  accept(owner: ToolOwner, pins: Record<string, string>, actor: Actor): Promise<void> {
    return underLock(this.db, `tools ${owner.tenant}`, async (db) => {
      const accepted: Record<string, string> = {};
      for (const [name, pin] of Object.entries(pins)) {
        const tool = await new ToolPins(db).find(owner, name);
        if (tool?.pinned?.pin === pin) continue;
        if (tool?.held?.pin !== pin)
          throw new WritError(
            'tool_changed',
            `${owner.target} no longer offers that definition of ${name}, so nothing was accepted. Review its tools again.`,
          );
        await db
          .updateTable('toolPins')
          .set({ pin, definition: JSON.stringify(tool.held.definition), heldDefinition: null })
          .where((row) => row.and({ ...owner, name }))
          .execute();
        accepted[name] = pin;
      }
      if (Object.keys(accepted).length === 0) return;
      const details = { target: owner.target, pins: accepted };
      await appendAudit(db, owner.tenant, { event: 'tools.accepted', actor, details });
    });
  }

  async find(owner: ToolOwner, name: string): Promise<PinnedTool | undefined> {
    const row = await this.db
      .selectFrom('toolPins')
      .selectAll()
      .where((row) => row.and({ ...owner, name }))
      .executeTakeFirst();
    return row && fromRow(row);
  }

  /** The tools of the target's last listing, in its order. */
  async list(owner: ToolOwner): Promise<PinnedTool[]> {
    const rows = await this.db
      .selectFrom('toolPins')
      .selectAll()
      .where((row) => row.and({ ...owner }))
      .where('offeredPin', 'is not', null)
      .orderBy('position')
      .orderBy('name')
      .execute();
    return rows.map(fromRow);
  }
}
