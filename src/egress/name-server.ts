import dns, { type Answer, type Packet } from 'dns-packet';
import { urlOf } from '../shared/network/rule.js';
import type { NameAddresses } from './name-addresses.js';
import type { Rules } from './rules.js';
import type { Session } from './session.js';

const TTL_SECONDS = 5;
const FOUND = 0;
const NO_SUCH_NAME = 3;
const HOST_NAME = /^[\w-]+(\.[\w-]+)*$/;
/** Many tools ask for the name of an address that they connect to. That is not worth a record. */
const REVERSE_LOOKUP = /\.(in-addr|ip6)\.arpa$/;

/**
 * Answers one process's DNS queries. An allowed name gets an address that leads to the proxy. Any other name
 * does not exist, and is recorded as blocked. No query is ever forwarded.
 */
export class NameServer {
  readonly #recorded = new Set<string>();

  constructor(
    private readonly rules: Rules,
    private readonly addresses: NameAddresses,
    private readonly session: Session,
  ) {}

  /** Returns undefined for a message that is not a query with one question. */
  async answer(message: Buffer): Promise<Buffer | undefined> {
    const query = decode(message);
    const [question, ...more] = query?.questions ?? [];
    if (query?.type !== 'query' || !question || more.length > 0) return undefined;
    const { name, type } = question;
    const host = name.toLowerCase();
    const exists = await this.#isAllowed(host, type);
    const answers: Answer[] =
      exists && type === 'A' ? [{ type, name, ttl: TTL_SECONDS, data: this.addresses.addressOf(host) }] : [];
    return dns.encode({
      type: 'response',
      id: query.id,
      flags:
        dns.AUTHORITATIVE_ANSWER |
        dns.RECURSION_DESIRED |
        dns.RECURSION_AVAILABLE |
        (exists ? FOUND : NO_SUCH_NAME),
      questions: [question],
      answers,
    });
  }

  async #isAllowed(host: string, type: string): Promise<boolean> {
    // Some resolvers ask for localhost without reading /etc/hosts first.
    if (host === 'localhost') return true;
    const url = HOST_NAME.test(host) && !REVERSE_LOOKUP.test(host) && urlOf(`https://${host}`);
    if (!url || url.hostname !== host) return false;
    try {
      this.rules.judgeName(url);
      return true;
    } catch (error) {
      // One look-up is a query for A and another for AAAA, and should count once.
      if (this.session.eventLog.isFull || (type !== 'A' && this.#recorded.has(host))) return false;
      this.#recorded.add(host);
      await this.session.recordFailure(
        { method: 'DNS', url: new URL(`dns://${host}`), isAbandoned: () => false },
        error,
      );
      return false;
    }
  }
}

function decode(message: Buffer): Packet | undefined {
  try {
    return dns.decode(message);
  } catch {
    return undefined;
  }
}
