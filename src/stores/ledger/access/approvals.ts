import { randomBytes } from 'node:crypto';
import type { Selectable } from 'kysely';
import type { Approval, ApprovalListing, ApprovalState, DecisionNote } from '../../../shared/approval.js';
import type { AuditFact } from '../../../shared/audit.js';
import { WritError } from '../../../shared/errors.js';
import type { Actor } from '../../../shared/record.js';
import { appendAudit } from '../../audit/audit-log.js';
import type { Changes, WaitOptions } from '../database/changes.js';
import { underLock } from '../database/locks.js';
import { rowCodec } from '../database/rows.js';
import { type Database, now, type Tables, timeIn } from '../database/tables.js';

type Row = Selectable<Tables['approvals']>;
/** `plan` is a hash of what would run and where, from `planOf`. An approval holds only for that plan. */
export type NewApproval = Omit<Approval, 'approvalId' | 'state' | 'createdAt' | 'decision'> & {
  plan: string;
  /** The same for each request that makes this call, whatever its operationId. */
  callId: string;
};

/** Whether an earlier approval of the same call is for exactly this request, apart from its operationId. */
type RequestMatcher = (earlier: ApprovalListing) => boolean;

const WEBHOOK_TOPIC = 'approvals';
/** How many of a call's latest approvals are compared with a request. */
const MAX_APPROVALS_OF_CALL = 100;
const LISTING_COLUMNS = [
  'approvalId',
  'state',
  'operationId',
  'actionType',
  'summary',
  'identity',
  'requestedBy',
  'fingerprint',
  'grant',
  'reasons',
  'createdAt',
  'expiresAt',
  'decision',
] as const;
const JSON_COLUMNS = [
  'summary',
  'identity',
  'requestedBy',
  'grant',
  'reasons',
  'decision',
  'request',
  'routes',
] as const;
const codec = rowCodec<Partial<Row>, Approval>([...JSON_COLUMNS]);

function fromRow(row: Partial<Row>): Approval {
  const approval = codec.fromRow(row);
  // An approval from an earlier release has no summary.
  approval.summary ??= { action: approval.actionType, input: '' };
  const hasLapsed = ['pending', 'approved'].includes(approval.state) && approval.expiresAt <= now();
  return hasLapsed ? { ...approval, state: 'expired' } : approval;
}

/**
 * The approval that answers a call under any operationId: a denial that still holds, unless a person has approved
 * the request since, or else an approval whose operation has not been admitted.
 */
async function findForCall(
  db: Database,
  { identity: { tenant }, callId }: NewApproval,
  isSameRequest: RequestMatcher,
): Promise<ApprovalListing | undefined> {
  const rows = await db
    .selectFrom('approvals')
    .select(LISTING_COLUMNS)
    .where((row) => row.and({ tenant, callId }))
    .where('expiresAt', '>', now())
    .where('state', '!=', 'withdrawn')
    .where((row) => {
      const admitted = row
        .selectFrom('operationIds')
        .innerJoin('operations', 'operations.key', 'operationIds.operationKey')
        .select('operations.key')
        .where('operationIds.tenant', '=', tenant)
        .whereRef('operationIds.operationId', '=', 'approvals.operationId')
        .where('operations.status', '!=', 'rejected');
      return row.or([row('state', '=', 'denied'), row.not(row.exists(admitted))]);
    })
    .orderBy('expiresAt', 'desc')
    .limit(MAX_APPROVALS_OF_CALL)
    .execute();
  const decidedAt = ({ decision }: ApprovalListing): number => (decision ? Date.parse(decision.at) : 0);
  return rows
    .map(fromRow)
    .sort((one, other) => decidedAt(other) - decidedAt(one))
    .find((approval) => approval.state === 'denied' || isSameRequest(approval));
}

/** Requests that need a person's approval, and the decisions. Each change commits with its audit entry. */
export class Approvals {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /**
   * Returns this request's denied approval if there is one. Otherwise returns its pending or approved one for
   * the same plan, or else creates a pending approval. With `isSameRequest`, first looks for an approval of the
   * same call under another operationId.
   */
  async findOrOpen(
    wanted: NewApproval,
    maxPending: number,
    isSameRequest?: RequestMatcher,
  ): Promise<ApprovalListing> {
    const { identity, operationId, fingerprint, plan, requestedBy, grant, reasons } = wanted;
    const { tenant } = identity;
    const approval = await underLock(this.db, `approvals ${tenant}`, async (db) => {
      const ofCall = isSameRequest && (await findForCall(db, wanted, isSameRequest));
      if (ofCall) return ofCall;
      const own = db.selectFrom('approvals').where('tenant', '=', tenant);
      const earlier = await own
        .select([...LISTING_COLUMNS, 'plan'])
        .where((row) => row.and({ operationId, fingerprint }))
        .execute();
      const isLive = (row: Partial<Row>): boolean => ['pending', 'approved'].includes(fromRow(row).state);
      // An undo cannot be asked for under another operationId, so its denial must be able to end.
      const isFinal = wanted.request.compensates === undefined;
      const found =
        earlier.find(({ state, expiresAt }) => state === 'denied' && (isFinal || expiresAt > now())) ??
        earlier.find((row) => row.plan === plan && isLive(row));
      if (found) return fromRow(found);

      const pending = await own
        .select('approvalId')
        .where('state', '=', 'pending')
        .where('expiresAt', '>', now())
        .execute();
      if (pending.length >= maxPending)
        throw new WritError(
          'quota_exceeded',
          `Tenant ${tenant} has ${pending.length} requests waiting for approval. Have some decided, then send this again.`,
        );
      const approvalId = `ap-${randomBytes(8).toString('hex')}`;
      const fresh = { ...wanted, approvalId, state: 'pending', createdAt: now() } as const;
      await db
        .insertInto('approvals')
        .values({ ...(codec.toColumns(fresh) as Row), tenant, ticketIds: '[]', announceAt: now() })
        .execute();
      const details = { approvalId, identity, fingerprint, plan, grant, reasons };
      await appendAudit(db, tenant, {
        event: 'approval.requested',
        actor: requestedBy,
        operationId,
        details,
      });
      return fresh;
    });
    this.changes.announce(WEBHOOK_TOPIC);
    return approval;
  }

  async find(tenant: string, approvalId: string): Promise<ApprovalListing | undefined> {
    const query = this.db.selectFrom('approvals').select(LISTING_COLUMNS);
    const row = await query.where((row) => row.and({ tenant, approvalId })).executeTakeFirst();
    return row && fromRow(row);
  }

  /** Like `find`, but includes the request, and throws `not_found`. */
  async named(tenant: string, approvalId: string): Promise<Approval> {
    const query = this.db.selectFrom('approvals').select([...LISTING_COLUMNS, 'request', 'routes']);
    const row = await query.where((row) => row.and({ tenant, approvalId })).executeTakeFirst();
    if (row) return fromRow(row);
    throw new WritError(
      'not_found',
      `Tenant ${tenant} has no approval ${approvalId}. \`writ approvals ls\` lists them.`,
    );
  }

  async awaitDecision(tenant: string, approvalId: string, wait: WaitOptions): Promise<void> {
    const read = (): Promise<ApprovalListing | undefined> => this.find(tenant, approvalId);
    await this.changes.until(approvalId, read, (approval) => approval?.state !== 'pending', wait);
  }

  /** Newest first. Lists only pending approvals, unless `all` is set. */
  async list(
    tenant: string,
    { all, operationId, limit }: { all: boolean; operationId?: string; limit: number },
  ): Promise<ApprovalListing[]> {
    const rows = await this.db
      .selectFrom('approvals')
      .select(LISTING_COLUMNS)
      .where('tenant', '=', tenant)
      .$if(operationId !== undefined, (query) => query.where('operationId', '=', String(operationId)))
      .$if(!all, (query) => query.where('state', '=', 'pending').where('expiresAt', '>', now()))
      .orderBy('createdAt', 'desc')
      .limit(limit)
      .execute();
    return rows.map(fromRow);
  }

  /** Changes nothing unless the approval is in one of the states in `from`. */
  async decide(
    { approvalId, identity: { tenant }, operationId, fingerprint, expiresAt }: ApprovalListing,
    from: ApprovalState[],
    state: 'approved' | 'denied' | 'withdrawn',
    { by, reason, via, holdsForMs }: DecisionNote & { by: Actor; holdsForMs?: number },
  ): Promise<void> {
    const fields = {
      state,
      decision: { by, at: now(), reason, via },
      expiresAt: holdsForMs === undefined ? expiresAt : timeIn(holdsForMs),
    };
    await this.db.transaction().execute(async (db) => {
      const changed = await db
        .updateTable('approvals')
        .set({ ...codec.toColumns(fields), announceAt: null })
        .where('approvalId', '=', approvalId)
        .where('state', 'in', from)
        // An expired approval can still be denied, to stop the work that runs under it.
        .where((row) => row.or([row('expiresAt', '>', now()), row('state', '=', 'approved')]))
        .returning('approvalId')
        .executeTakeFirst();
      const details = { approvalId, fingerprint, reason, via };
      if (changed)
        await appendAudit(db, tenant, { event: `approval.${state}`, actor: by, operationId, details });
    });
    this.changes.announce(approvalId);
  }

  /** Ends every denial that holds for the same call as this one. */
  async lift({ approvalId, identity: { tenant } }: ApprovalListing, by: Actor): Promise<void> {
    await this.db.transaction().execute(async (db) => {
      const call = db.selectFrom('approvals').select('callId').where('approvalId', '=', approvalId);
      const lifted = await db
        .updateTable('approvals')
        .set({ expiresAt: now() })
        .where((row) => row.and({ tenant, state: 'denied' }))
        .where('callId', '=', call)
        .where('expiresAt', '>', now())
        .returning(['approvalId', 'operationId'])
        .execute();
      for (const { operationId, ...details } of lifted)
        await appendAudit(db, tenant, { event: 'approval.lifted', actor: by, operationId, details });
    });
    this.changes.announce(approvalId);
  }

  async ticketIdsOf(approvalId: string): Promise<string[]> {
    const query = this.db.selectFrom('approvals').select('ticketIds').where('approvalId', '=', approvalId);
    return JSON.parse((await query.executeTakeFirstOrThrow()).ticketIds);
  }

  async withdrawFor(tenant: string, operationId: string, by: Actor): Promise<void> {
    const query = this.db.selectFrom('approvals').select(LISTING_COLUMNS);
    for (const row of await query
      .where((row) => row.and({ tenant, operationId, state: 'pending' }))
      .execute())
      await this.decide(fromRow(row), ['pending'], 'withdrawn', { by });
  }

  /**
   * Records a ticket, so that a later denial can revoke it. Returns false if the approval is not approved
   * now.
   */
  recordTicket(approvalId: string, ticketId: string, fact: AuditFact): Promise<boolean> {
    return this.db.transaction().execute(async (db) => {
      const own = db.updateTable('approvals').where((row) => row.and({ approvalId, state: 'approved' }));
      const row = await own.set({ approvalId }).returning(['tenant', 'ticketIds']).executeTakeFirst();
      if (!row) return false;
      await own.set({ ticketIds: JSON.stringify([...JSON.parse(row.ticketIds), ticketId]) }).execute();
      await appendAudit(db, row.tenant, fact);
      return true;
    });
  }

  /**
   * Waits for an approval that is due to be posted to the webhook. Postpones its next post by `pauseFor`, so
   * that no other gateway posts it meanwhile. Returns undefined if another gateway was first, or no post is
   * needed.
   */
  async nextToAnnounce(
    pauseFor: (ageMs: number) => number,
    signal: AbortSignal,
  ): Promise<ApprovalListing | undefined> {
    const due = this.db
      .selectFrom('approvals')
      .select([...LISTING_COLUMNS, 'announceAt'])
      .orderBy('announceAt')
      .limit(1);
    const read = (): Promise<Partial<Row> | undefined> =>
      due.where('announceAt', '<=', now()).executeTakeFirst();
    const { announceAt, ...row } = (await this.changes.until(WEBHOOK_TOPIC, read, Boolean, { signal })) ?? {};
    if (!announceAt) return undefined;
    const approval = fromRow(row);
    const isWanted = approval.state === 'pending';
    const { numUpdatedRows } = await this.db
      .updateTable('approvals')
      .set({ announceAt: isWanted ? timeIn(pauseFor(Date.now() - Date.parse(approval.createdAt))) : null })
      .where((row) => row.and({ approvalId: approval.approvalId, announceAt }))
      .executeTakeFirst();
    return isWanted && numUpdatedRows > 0 ? approval : undefined;
  }

  async markAnnounced(approvalId: string): Promise<void> {
    await this.db
      .updateTable('approvals')
      .set({ announceAt: null })
      .where('approvalId', '=', approvalId)
      .execute();
  }
}
