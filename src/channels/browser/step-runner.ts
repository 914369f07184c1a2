import { setTimeout as sleep } from 'node:timers/promises';
import type { Page } from 'playwright-core';
import type { Traffic } from '../../egress/traffic.js';
import { logFailure } from '../../shared/background-failure.js';
import { type Failure, messageOf, WritError } from '../../shared/errors.js';
import { type JsonObject, mapStrings } from '../../shared/json.js';
import { hostOf } from '../../shared/network/rule.js';
import { CUT_MARK, oneLine, shorten } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import { contentWithheld } from '../common/content-withheld.js';
import { Reports } from '../common/reports.js';
import { type BrowserStep, kindOf } from './action.js';
import { GuardMismatch } from './elements.js';
import { despiteNavigation } from './navigation.js';
import { textOf } from './page-text.js';
import { Passwords } from './passwords.js';
import { DOWNLOADS, endBrowser, type Session } from './session.js';
import { type StepContext, stepHandlers } from './steps.js';
import { Watcher } from './watcher.js';

const DEFAULT_TIMEOUT_MS = { step: 10_000, goto: 30_000, download: 30_000 };
/** How long the network must be idle before a step counts as finished. */
const QUIET_MS = { afterStep: 100, atEnd: 250 };
/**
 * A page stuck in a script blocks even Playwright's timeouts, so the browser is killed after this extra time.
 */
const HANG_AFTER_MS = 10_000;
const CATCH_UP_MS = 2000;
/** How many of the page's errors the result shows. The trace has more. */
const MAX_SHOWN_ERRORS = 10;
const STEPS_THAT_MAY_SUBMIT = ['click', 'download', 'press', 'select', 'type', 'upload'];
const STEPS_WITHOUT_REQUESTS = ['read', 'screenshot', 'wait'];

/** Runs the steps of one browser action, and builds its result from the final page. */
export class StepRunner {
  readonly reports: Reports;
  stepsDone = 0;
  failure?: Failure;
  readonly #watcher: Watcher;
  readonly #passwords: Passwords;
  readonly #found: StepContext['found'] & { instead?: JsonObject } = { reads: [] };
  readonly #trace: JsonObject[] = [];
  /** The index in `traffic.events` at which the first step that can submit something began. */
  #firstSubmitAt?: number;

  constructor(
    private readonly session: Session,
    private readonly traffic: Traffic,
    private readonly context: SandboxContext<'browser'>,
    private readonly signal: AbortSignal,
    /** Set for a probe, which runs in a separate tab. */
    private readonly probeTab?: Page,
  ) {
    this.reports = new Reports(context);
    this.#passwords = new Passwords(context.browser);
    this.#watcher = new Watcher(
      session,
      traffic,
      context.known,
      (page) => probeTab ?? session.switchTo(page),
    );
  }

  /** Stops at the first step that fails, or that sends a write and gets no clear answer. */
  async run(steps: BrowserStep[]): Promise<void> {
    for (const step of steps) {
      const kind = kindOf(step);
      const began = Date.now();
      this.context.progress(`Step ${this.stepsDone + 1} of ${steps.length}: ${kind}`);
      await this.#runStep(step).catch((error) => this.#fail(kind, error));
      const { files, ...shown } = step as JsonObject;
      this.#trace.push({
        at: new Date(began).toISOString(),
        durationMs: Date.now() - began,
        step: shown,
        error: this.failure?.message,
      });
      if (this.failure || this.traffic.lost) break;
      this.stepsDone++;
    }
    // Wait even after a failure, because a write still in flight decides the action's effect.
    await this.#watcher.settle(this.traffic.events.length, QUIET_MS.atEnd, this.signal).catch(() => {});
    await this.unlessHung(this.#passwords.clear()).catch(this.logCleanUp('Clearing passwords from a page'));
  }

  /** Returns a `catch` handler that logs a failed clean-up, unless the browser has exited anyway. */
  logCleanUp(task: string): (error: unknown) => Promise<void> {
    return async (error) => {
      if (await this.session.process.attached.hasEnded()) return;
      // Keep only the first line: the rest of a Playwright error quotes the page.
      logFailure(task)(this.context.known.maskText(messageOf(error)).split('\n')[0]);
    };
  }

  /** Kills the browser if `work` takes far longer than `expectedMs`, which makes `work` reject. */
  async unlessHung<T>(work: Promise<T>, expectedMs = 0): Promise<T> {
    const timer = setTimeout(
      () => endBrowser(this.session.sidecar).catch(logFailure('Ending a hung browser')),
      expectedMs + HANG_AFTER_MS,
    );
    return work.finally(() => clearTimeout(timer));
  }

  async #runStep(step: BrowserStep): Promise<void> {
    const { session, context, signal, traffic, reports } = this;
    const kind = kindOf(step);
    const timeout =
      step.timeoutMs ??
      (kind === 'goto' || kind === 'download' ? DEFAULT_TIMEOUT_MS[kind] : DEFAULT_TIMEOUT_MS.step);
    const firstEvent = traffic.events.length;
    const watcher = this.#watcher;
    const before = watcher.lastNavigation;
    const showedErrorBefore = await this.unlessHung(this.#showsError());
    watcher.step = step;
    if (STEPS_THAT_MAY_SUBMIT.includes(kind)) this.#firstSubmitAt ??= firstEvent;
    const perform = async (): Promise<unknown> => {
      const stepContext: StepContext = {
        page: await this.#page(),
        number: this.stepsDone + 1,
        timeout,
        signal,
        context,
        session,
        watcher,
        reports,
        passwords: this.#passwords,
        found: this.#found,
      };
      return stepHandlers[kind](step as never, stepContext);
    };
    const pauseMs = 'wait' in step && typeof step.wait === 'number' ? step.wait : 0;
    try {
      await this.unlessHung(perform(), 3 * timeout + pauseMs);
      if (STEPS_THAT_MAY_SUBMIT.includes(kind)) await this.#catchUp();
      if (!STEPS_WITHOUT_REQUESTS.includes(kind))
        await watcher.settle(firstEvent, kind === 'fill' ? 0 : QUIET_MS.afterStep, signal);
    } catch (error) {
      throw this.#navigationError(firstEvent, before) ?? error;
    }
    const error = this.#navigationError(firstEvent, before);
    if (error) throw error;
    if (!showedErrorBefore && !traffic.lost && (await this.unlessHung(this.#showsError())))
      throw new WritError('step_failed', 'the browser shows an error or a warning in place of the page');
  }

  /**
   * The error for a navigation that the proxy blocked or could not deliver. The browser sees the proxy's
   * error as an ordinary page, so only the proxy's events reveal the failure.
   */
  #navigationError(firstEvent: number, before: Watcher['lastNavigation']): WritError | undefined {
    const { lastNavigation } = this.#watcher;
    if (
      !lastNavigation ||
      lastNavigation === before ||
      !URL.canParse(lastNavigation.url) ||
      this.traffic.lost
    )
      return undefined;
    const url = new URL(lastNavigation.url);
    const event = this.traffic.events
      .slice(firstEvent)
      .findLast((request) =>
        request.method === 'CONNECT'
          ? request.host === hostOf(url)
          : request.url === url.origin + url.pathname,
      );
    if (event?.blocked)
      return new WritError('egress_blocked', `its request to ${event.host} was blocked (${event.blocked})`);
    return event?.detail && !event.status
      ? new WritError('target_unreachable', `${event.host} could not be reached (${event.detail})`)
      : undefined;
  }

  #fail(kind: string, error: unknown): void {
    if (error instanceof GuardMismatch) this.#found.instead = error.found;
    const code = error instanceof WritError ? error.code : 'step_failed';
    // Keep only the first line: the rest of a Playwright error quotes the page.
    const cause = messageOf(error)
      .replace(/\n.*/s, '')
      .replace(/^\w+\.\w+: |\.$/g, '');
    const how = code === 'guard_failed' ? 'was refused, and did nothing' : 'failed';
    const message = `Step ${this.stepsDone + 1} (${kind}) ${how}: ${oneLine(this.context.known.maskText(cause), 400)}. Read result.snapshot, then send the steps that are left.`;
    this.failure = { code, message };
  }

  /**
   * Waits one turn of the page's event loop, so that requests triggered by an input have been reported. The
   * wait is bounded because a page that is navigating away may never answer.
   */
  async #catchUp(): Promise<void> {
    const page = await this.#page();
    await Promise.race([
      page.evaluate('new Promise((done) => setTimeout(done))').catch(() => {}),
      sleep(CATCH_UP_MS, undefined, { ref: false }),
    ]);
  }

  /**
   * Whether any request followed a click, key press or similar step. Even a GET may have had an effect, as
   * with a link that places an order.
   */
  get mayHaveActed(): boolean {
    const later = this.traffic.events.slice(this.#firstSubmitAt ?? Number.POSITIVE_INFINITY);
    return later.some(({ blocked, url }) => !blocked && !url.endsWith('/favicon.ico'));
  }

  async #showsError(): Promise<boolean> {
    return (await this.#page()).url().startsWith('chrome-error:');
  }

  async #page(): Promise<Page> {
    return this.probeTab ?? this.session.page();
  }

  /**
   * The action's result: untrusted page content with secrets masked. Page fields are missing if the browser
   * exited.
   */
  async observe(): Promise<JsonObject> {
    const { dialogs, lastNavigation, errors } = this.#watcher;
    const { reads, screenshot, instead } = this.#found;
    const { known, previewBytes } = this.context;
    const {
      text = '',
      snapshot = '',
      ...page
    } = await this.unlessHung(this.#readPage(), 2 * DEFAULT_TIMEOUT_MS.step).catch((): JsonObject => ({}));
    const whole = mapStrings(
      { text: reads.length > 0 ? reads.join('\n') : String(text), snapshot: String(snapshot), reads },
      (value) => known.maskText(value),
    );
    const cut = mapStrings(whole, (value) => shorten(value, previewBytes, CUT_MARK));
    const long = (['text', 'snapshot'] as const).filter((name) => cut[name] !== whole[name]);
    const downloads = await this.#keepDownloads();
    for (const name of long) await this.reports.add(`${name}.txt`, [whole[name]]);
    const lines = [
      ...this.#trace,
      ...this.traffic.events.map((request) => ({ request })),
      ...dialogs.map((dialog) => ({ dialog })),
      ...errors.map((error) => ({ console: error })),
    ];
    await this.reports.add(
      'trace.jsonl',
      lines.map((line) => `${JSON.stringify(mapStrings(line, (value) => known.maskText(value)))}\n`),
    );
    // If the proxy masked a secret in a response, the page content is masked too.
    known.hasMasked ||= this.traffic.events.some(({ redacted }) => redacted);
    const shownErrors = errors.length > 0 ? [...new Set(errors)].slice(0, MAX_SHOWN_ERRORS) : undefined;
    const rest = {
      ...page,
      status: lastNavigation?.status,
      errors: shownErrors,
      dialogs,
      downloads,
      found: instead,
    };
    return {
      untrusted: true,
      stepsDone: this.stepsDone,
      ...mapStrings(rest, (value) => shorten(known.maskText(value), 2000).toWellFormed()),
      ...mapStrings({ ...cut, reads: reads.length > 1 ? cut.reads : undefined }, (value) =>
        value.toWellFormed(),
      ),
      screenshot,
      truncated: long.length > 0,
    };
  }

  async #readPage(): Promise<JsonObject> {
    const page = await this.#page();
    return despiteNavigation(page, DEFAULT_TIMEOUT_MS.step, () => this.#describe(page));
  }

  async #describe(page: Page): Promise<JsonObject> {
    const timeout = DEFAULT_TIMEOUT_MS.step;
    const tabs = this.session.context.pages();
    // Skip the snapshot of a page with no body, because Playwright would wait for a body to appear.
    const hasBody = await page.evaluate('document.body !== null');
    return {
      url: page.url(),
      title: await page.title(),
      text: await textOf(page.mainFrame()),
      // A probe uses the default mode: an `ai` snapshot would invalidate the element references that the
      // caller holds.
      snapshot: hasBody ? await page.ariaSnapshot({ mode: this.probeTab ? 'default' : 'ai', timeout }) : '',
      tabs: !this.probeTab && tabs.length > 1 ? tabs.map((tab) => tab.url()) : undefined,
    };
  }

  async #keepDownloads(): Promise<JsonObject[] | undefined> {
    const { provider, id } = this.session.sidecar;
    const kept: JsonObject[] = [];
    const withhold = (path: string): void => {
      kept.push({ path, withheld: true });
      this.failure ??= contentWithheld(
        'A download',
        'See result.downloads, and remove the secret at the source',
      );
    };
    for (const { guid, name, url, state } of this.context.output ? this.#watcher.downloads : []) {
      if (this.#proxyFoundSecretAt(url)) {
        withhold(name);
        continue;
      }
      try {
        if (state !== 'completed' || !/^[\w-]+$/.test(guid)) throw new Error('it broke off');
        const { stdout, finished } = await provider.tool(id, {
          script: 'cat "$1" && rm "$1"',
          args: [`${DOWNLOADS}/${guid}`],
        });
        const [saved] = await Promise.all([this.reports.addExact(name, stdout), finished]);
        if (saved?.withheld) withhold(saved.path);
        else kept.push({ ...saved });
      } catch (error) {
        const cause = oneLine(messageOf(error), 200);
        kept.push({ path: name, error: cause });
        this.failure ??= {
          code: 'step_failed',
          message: `A download was not saved: ${cause}. See result.downloads, and fetch it again.`,
        };
      }
    }
    return kept.length > 0 ? kept : undefined;
  }

  /**
   * Whether the proxy masked or withheld this download. The proxy masks any text response, not knowing that
   * the browser will save it as a file.
   */
  #proxyFoundSecretAt(address: string): boolean {
    if (!URL.canParse(address)) return false;
    const { origin, pathname } = new URL(address);
    const shown = shorten(this.context.browser.maskAsProxyDoes(origin + pathname), 500);
    return this.traffic.events.some(
      ({ url, redacted, blocked }) => url === shown && (redacted || blocked === 'content_withheld'),
    );
  }

  stop(): void {
    this.#watcher.stop();
  }
}
