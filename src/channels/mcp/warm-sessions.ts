import { logFailure } from '../../shared/background-failure.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { Identity } from '../../shared/record.js';

const IDLE_MS = 30 * 60_000;
const MAX_SESSIONS = 1000;
/** Keeps one tenant's callers from pushing out the sessions of other tenants. */
const MAX_SESSIONS_OF_TENANT = 100;
const MAX_REPLACED = 10;

/** What a handshake with an MCP server agreed. A later operation continues from it, over connections of its own. */
export interface Agreement {
  /** `sse` is the HTTP+SSE transport, whose session ends with its stream. Only its kind is worth keeping. */
  kind: 'modern' | 'legacy' | 'sse';
  protocolVersion: string;
  /** Where the handshake was answered, after any redirect. */
  endpoint: string;
  sessionId?: string;
}

export interface WarmSession extends Agreement {
  /** Tells the server that the session is over. Absent if the server has no sessions. */
  end?(): Promise<void>;
}

/** One caller's session with one target. Calls that run at the same time share it. */
export class SessionSlot {
  session?: WarmSession;
  callCount = 0;
  #replaced: WarmSession[] = [];
  readonly #opening = new KeyedMutex();

  /** Runs `open` for one call at a time, so that calls that begin together agree on one session. */
  takeTurn<T>(open: () => Promise<T>, signal: AbortSignal): Promise<T> {
    return this.#opening.take('', open, signal);
  }

  /** The old session is ended only when no call is running, because that would cut off a call's answer. */
  replace(next: WarmSession | undefined): void {
    if (this.session) this.#replaced = [...this.#replaced, this.session].slice(-MAX_REPLACED);
    this.session = next;
  }

  /** Never rejects: a server also ends its sessions by itself. */
  async endReplaced(): Promise<void> {
    const endings = this.#replaced.splice(0).map(({ end }) => end?.());
    await Promise.all(endings).catch(logFailure('Ending an MCP session'));
  }
}

interface Entry {
  tenant: string;
  slot: SessionSlot;
  expiry?: NodeJS.Timeout;
}

/** This worker's sessions with HTTP MCP targets, one for each target and caller. */
export class WarmSessions {
  /** Least recently used first. */
  readonly #entries = new Map<string, Entry>();

  /** Runs `work` with the caller's slot, which is neither expired nor evicted meanwhile. */
  async use<T>(caller: Identity, target: string, work: (slot: SessionSlot) => Promise<T>): Promise<T> {
    const { tenant, subject, onBehalfOf } = caller;
    const key = JSON.stringify([tenant, subject, onBehalfOf, target]);
    const entry = this.#entries.get(key) ?? { tenant, slot: new SessionSlot() };
    if (!this.#entries.delete(key)) this.#makeRoomFor(tenant);
    this.#entries.set(key, entry);
    clearTimeout(entry.expiry);
    entry.slot.callCount++;
    try {
      return await work(entry.slot);
    } finally {
      if (--entry.slot.callCount === 0) {
        void entry.slot.endReplaced();
        entry.expiry = setTimeout(() => this.#end(key), IDLE_MS).unref();
      }
    }
  }

  /** Ends every session. Call this at shutdown. */
  async close(): Promise<void> {
    await Promise.all([...this.#entries.keys()].map((key) => this.#end(key)));
  }

  #makeRoomFor(tenant: string): void {
    const all = [...this.#entries];
    const own = all.filter(([, entry]) => entry.tenant === tenant);
    const isTenantFull = own.length >= MAX_SESSIONS_OF_TENANT;
    const excess = isTenantFull ? own.length - MAX_SESSIONS_OF_TENANT : all.length - MAX_SESSIONS;
    const idle = (isTenantFull ? own : all).filter(([, { slot }]) => slot.callCount === 0);
    for (const [key] of idle.slice(0, Math.max(excess + 1, 0))) void this.#end(key);
  }

  async #end(key: string): Promise<void> {
    const entry = this.#entries.get(key);
    this.#entries.delete(key);
    clearTimeout(entry?.expiry);
    entry?.slot.replace(undefined);
    await entry?.slot.endReplaced();
  }
}
