import { EventEmitter, once } from 'node:events';
import type { ConsoleMessage, Dialog, Page, Request, Response, WebError } from 'playwright-core';
import type { Traffic } from '../../egress/traffic.js';
import { logFailure } from '../../shared/background-failure.js';
import type { JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { poll } from '../../shared/poll.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import { shorten } from '../../shared/text.js';
import type { BrowserStep } from './action.js';
import type { Session } from './session.js';

/** The longest wait for reads to finish, because a response may be a stream that never ends. */
const READS_AWAITED_MS = 5000;
const MAX_RECORDED = 100;

export interface Download {
  guid: string;
  name: string;
  url: string;
  state: string;
}

const isTopLevelNavigation = (request: Request): boolean => {
  try {
    return request.isNavigationRequest() && !request.frame().parentFrame();
  } catch {
    // The first request of a new tab has no frame yet.
    return true;
  }
};

/**
 * Records what happens in the browser during one action: dialogs, page errors, navigations and downloads.
 */
export class Watcher {
  readonly dialogs: JsonObject[] = [];
  /** Uncaught exceptions and console errors, which include resources that failed to load. */
  readonly errors: string[] = [];
  readonly downloads: Download[] = [];
  /** The URL and status of the latest top-level navigation. */
  lastNavigation?: { url: string; status?: number };
  /** The step that is running, which decides how a dialog is answered. */
  step?: BrowserStep;
  readonly #navigations = new Set<Request>();
  /** Writes that the page has started. On a busy host they may take a while to reach the proxy. */
  readonly #writes = new Set<Request>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #stops: (() => void)[] = [];

  constructor(
    private readonly session: Session,
    private readonly traffic: Traffic,
    private readonly known: KnownSecrets,
    onTab: (page: Page) => void,
  ) {
    const { context, devtools } = session;
    session.onDialog = (dialog) => this.#answerDialog(dialog);
    this.#on(context, 'page', onTab);
    this.#on(context, 'console', (message: ConsoleMessage) => {
      const { url } = message.location();
      // The browser asks for the icon by itself, so a missing one is no fault of the page.
      if (message.type() === 'error' && !url.endsWith('/favicon.ico')) this.#recordError(message.text(), url);
    });
    this.#on(context, 'weberror', (thrown: WebError) => {
      const { name, message, stack = '' } = thrown.error();
      const place = /^\s+at (.*)/m.exec(stack)?.[1];
      this.#recordError(`Uncaught ${name ? `${name}: ` : ''}${message}`, place);
    });
    this.#on(context, 'request', (request: Request) => {
      if (!['GET', 'HEAD'].includes(request.method())) this.#writes.add(request);
      if (!isTopLevelNavigation(request)) return;
      this.#events.emit('navigation');
      this.#navigations.add(request);
      this.lastNavigation = { url: request.url() };
    });
    this.#on(context, 'response', (response: Response) => {
      this.#writes.delete(response.request());
      if (this.#navigations.delete(response.request()))
        this.lastNavigation = { url: response.url(), status: response.status() };
    });
    this.#on(context, 'requestfailed', (request: Request) => {
      for (const pending of [this.#navigations, this.#writes]) pending.delete(request);
    });
    this.#on(
      devtools,
      'Browser.downloadWillBegin',
      ({ guid, suggestedFilename: name, url }: { guid: string; url: string; suggestedFilename: string }) => {
        if (this.downloads.length < limits.downloads)
          this.downloads.push({ guid, name, url, state: 'inProgress' });
        else devtools.send('Browser.cancelDownload', { guid }).catch(logFailure('Cancelling a download'));
      },
    );
    this.#on(devtools, 'Browser.downloadProgress', ({ guid, state }: Download) => {
      const download = this.downloads.find((candidate) => candidate.guid === guid);
      if (download) download.state = state;
    });
  }

  /**
   * Waits until the input finishes or starts a navigation. Playwright alone would wait for the new page, and
   * a slow server would then look like a failed input.
   */
  async untilDoneOrNavigating(input: Promise<unknown>): Promise<void> {
    await Promise.race([input, once(this.#events, 'navigation')]);
  }

  /**
   * Waits until all writes, navigations and downloads have finished, and the requests since index
   * `firstEvent` of the proxy's events have been idle for `quietMs`.
   */
  async settle(firstEvent: number, quietMs: number, signal: AbortSignal): Promise<void> {
    const began = Date.now();
    let busyAt = began;
    await poll(async () => {
      const isLoading =
        this.#navigations.size > 0 || this.downloads.some(({ state }) => state === 'inProgress');
      const isReading =
        Date.now() - began < READS_AWAITED_MS &&
        (this.#writes.size > 0 || this.traffic.isBusySince(firstEvent));
      if (this.traffic.isWriting || isLoading || isReading) busyAt = Date.now();
      return Date.now() - busyAt >= quietMs || (await this.session.process.attached.hasEnded());
    }, signal);
  }

  stop(): void {
    this.session.onDialog = undefined;
    for (const stop of this.#stops) stop();
  }

  #answerDialog(dialog: Dialog): Promise<void> {
    const { step } = this;
    const isLeaving = dialog.type() === 'beforeunload' && step !== undefined && 'goto' in step;
    const accepted = isLeaving || (step?.dialog ?? 'dismiss') !== 'dismiss';
    this.#record(this.dialogs, {
      type: dialog.type(),
      message: this.#quoted(dialog.message(), 1000),
      accepted,
    });
    return accepted
      ? dialog.accept(typeof step?.dialog === 'object' ? step.dialog.accept : undefined)
      : dialog.dismiss();
  }

  #recordError(text: string, place?: string): void {
    if (this.errors.length < MAX_RECORDED)
      this.errors.push(this.#quoted(place ? `${text} at ${place}` : text, 500));
  }

  /** Masks before shortening, because a secret that was cut in two cannot be found. */
  #quoted(text: string, length: number): string {
    return shorten(this.known.maskText(text), length);
  }

  #record<T>(list: T[], item: T): void {
    if (list.length < MAX_RECORDED) list.push(item);
  }

  #on<Payload>(source: object, event: string, listener: (payload: Payload) => unknown): void {
    const emitter = source as NodeJS.EventEmitter;
    emitter.on(event, listener);
    this.#stops.push(() => emitter.off(event, listener));
  }
}
