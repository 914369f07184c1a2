import { setTimeout as sleep } from 'node:timers/promises';
import { McpError } from '@modelcontextprotocol/sdk/types.js';
import { McpSession } from './mcp-session.js';
import { isSuccess, plainWords } from './score.js';

const TRIES = 8;
const PAUSE_MS = 250;

/** Acts as a model does: it gives no ids, makes one call at a time, and retries whatever was no success. */
export class McpAgent {
  /** `killed` counts the killed sessions by moment. */
  constructor(subject, server, tally, killed) {
    Object.assign(this, { subject, session: new McpSession(server), tally, killed });
  }

  /** Gives the last word on each write. It goes on to a second write only after the first has succeeded. */
  async perform(operation) {
    const words = [];
    for (const [at, { kills }] of operation.writes.entries()) {
      this.tally.beginWrite(operation, at);
      words.push(await this.#write(operation, [...kills], words[0]));
      if (!isSuccess(words[at])) break;
    }
    return words;
  }

  /** `first` is the word on the earlier write, which this one is to repeat on purpose. */
  async #write(operation, kills, first) {
    let word = plainWords.gaveUp;
    let repeatOf;
    for (let tries = 0; tries < TRIES; tries++) {
      const heard = await this.#call(operation, repeatOf, kills);
      if (first && !repeatOf && heard && asksForRepeatOf(heard, first)) {
        repeatOf = first.operationId;
        continue;
      }
      word = heard ?? word;
      if (isSuccess(word)) break;
      await sleep(PAUSE_MS);
    }
    return word;
  }

  /** Undefined when no answer came. Takes the next of `kills` if its moment comes. */
  async #call({ id, kind }, repeatOf, kills) {
    await this.session.connect();
    const [next] = kills;
    const kill = () => {
      if (kills[0] !== next) return;
      kills.shift();
      this.killed[next.at]++;
      this.session.kill();
    };
    const timer = next?.at === 'call' ? setTimeout(kill, next.afterMs) : undefined;
    this.tally.onEffect(id, next?.at === 'effect' ? kill : undefined);
    // A server that answers before the timer loses its answer, so that a fast one is killed as often as a slow one.
    const onAnswer = next && next.at !== 'effect' ? kill : undefined;
    try {
      return wordOf(await this.session.call(`capability_${kind.name}`, { ref: id, repeatOf }, onAnswer));
    } catch (error) {
      if (!(error instanceof McpError)) throw error;
      return undefined;
    } finally {
      clearTimeout(timer);
      this.tally.onEffect(id, undefined);
    }
  }
}

const asksForRepeatOf = ({ duplicate, operationId, error }, first) =>
  (duplicate && operationId === first.operationId) ||
  error?.message?.includes(`repeatOf: "${first.operationId}"`);

const wordOf = ({ structuredContent, isError }) =>
  structuredContent ?? (isError ? plainWords.gaveUp : plainWords.succeeded);
