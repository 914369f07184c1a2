import type { Browser, BrowserContext, CDPSession, Dialog, Page } from 'playwright-core';
import type { OpenProfile } from '../../environments/profile.js';
import { runningSessionProcesses, type SessionProcess } from '../../environments/session-processes.js';
import { type Sandbox, sidecarOf } from '../../sandboxes/provider.js';
import { logFailure } from '../../shared/background-failure.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { LoginState } from '../../shared/profile.js';
import type { SandboxContext } from '../channel.js';
import { connectTo, programFor, VIEWPORT } from './chromium.js';

export const BROWSER_PREFIX = 'browser-';
export const DOWNLOADS = '/tmp/browser/downloads';

/**
 * This worker's connections, by sidecar id. They stay open between actions, because the element references in
 * a page snapshot (such as `e12`) are valid only on the connection that made the snapshot.
 */
const sessions = new Map<string, Session>();

/**
 * A connection to Chromium. Chromium runs in a sidecar, a second sandbox beside the workload's, so no
 * command, file action or workspace snapshot can read its logins.
 */
export class Session {
  /** The tab that the next step acts on. */
  #current?: Page;
  /** The origins whose storage this connection can read. */
  readonly #visited = new Set<string>();
  /** Set while an action runs. Between actions, dialogs are dismissed. */
  onDialog?: (dialog: Dialog) => Promise<void>;

  private constructor(
    readonly sidecar: Sandbox,
    readonly process: SessionProcess,
    readonly context: BrowserContext,
    readonly devtools: CDPSession,
  ) {
    const watch = (page: Page): void => {
      const visit = (url: string): unknown => URL.canParse(url) && this.#visited.add(new URL(url).origin);
      for (const frame of page.frames()) visit(frame.url());
      page.on('framenavigated', (frame) => visit(frame.url()));
    };
    context.pages().forEach(watch);
    context
      .on('page', watch)
      .on('dialog', (dialog) => (this.onDialog?.(dialog) ?? dialog.dismiss()).catch(() => {}));
  }

  /**
   * Reuses the running browser if it was started for the same user and profile, and otherwise starts a
   * browser.
   */
  static async open(
    context: SandboxContext<'browser'>,
    profile: OpenProfile | undefined,
    signal: AbortSignal,
  ): Promise<Session> {
    const { browser, sandbox, attempt } = context;
    const sidecar = sidecarOf(sandbox);
    const { provider, id } = sidecar;
    const ownerHash = sha256(JSON.stringify([browser.user, profile?.generation]));
    const owner = `${BROWSER_PREFIX}${ownerHash.slice(0, 12)}-`;
    const [running] = await runningSessionProcesses(sidecar, owner);
    const kept = sessions.get(id);
    if (running && kept?.process.name === running.name) return kept;
    // A browser that does not answer can be replaced, because the profile has saved its login.
    const reconnected =
      running &&
      (await Session.#connect(sidecar, running, signal).catch(logFailure('Reconnecting to a browser')));
    if (reconnected) return reconnected;

    await endBrowser(sidecar);
    await browser.createSidecar(sidecar, signal);
    const name = owner + attempt;
    await provider.start(id, name, { program: programFor(browser.program) });
    try {
      const attached = await provider.attach(id, name);
      if (!attached) throw new Error('it was stopped first');
      const session = await Session.#connect(sidecar, { name, attached }, signal);
      const state = await profile?.read();
      if (state) await session.context.setStorageState(state);
      return session;
    } catch (error) {
      await endBrowser(sidecar);
      throw error;
    }
  }

  static async #connect(sidecar: Sandbox, process: SessionProcess, signal: AbortSignal): Promise<Session> {
    const browser: Browser = await connectTo(sidecar, process.attached, signal);
    const devtools = await browser.newBrowserCDPSession();
    // Override Playwright's download folder, which is on the host and does not exist in the sandbox.
    await devtools.send('Browser.setDownloadBehavior', {
      behavior: 'allowAndName',
      downloadPath: DOWNLOADS,
      eventsEnabled: true,
    });
    const session = new Session(sidecar, process, browser.contexts()[0] as BrowserContext, devtools);
    sessions.set(sidecar.id, session);
    browser.once('disconnected', () => sessions.get(sidecar.id) === session && sessions.delete(sidecar.id));
    return session;
  }

  async page(): Promise<Page> {
    if (!this.#current || this.#current.isClosed())
      this.#current = this.context.pages().at(-1) ?? (await this.context.newPage());
    return withViewport(this.#current);
  }

  switchTo(page: Page): void {
    this.#current = page;
  }

  /** Opens a tab that bypasses the cache and service workers, and leaves the current tab unchanged. */
  async probeTab(): Promise<Page> {
    await this.page();
    const page = await withViewport(await this.context.newPage());
    const devtools = await this.context.newCDPSession(page);
    await devtools.send('Network.enable');
    await devtools.send('Network.setCacheDisabled', { cacheDisabled: true });
    await devtools.send('Network.setBypassServiceWorker', { bypass: true });
    return page;
  }

  /** Closes every tab, so that no page can resend a write during a later action. The login is kept. */
  async closeTabs(): Promise<void> {
    const old = this.context.pages();
    this.#current = await this.context.newPage();
    await Promise.all(old.map((page) => page.close()));
  }

  /**
   * The cookies and storage to save. Storage of origins that this connection has not visited comes from
   * `earlier`.
   */
  async loginState(earlier?: LoginState): Promise<LoginState> {
    const { cookies, origins } = await this.context.storageState({ indexedDB: true });
    const wasVisited = ({ origin }: { origin: string }): boolean => this.#visited.has(origin);
    return {
      cookies,
      origins: [
        ...origins.filter(wasVisited),
        ...(earlier?.origins ?? []).filter((entry) => !wasVisited(entry)),
      ],
    };
  }
}

async function withViewport(page: Page): Promise<Page> {
  if (!page.viewportSize()) await page.setViewportSize(VIEWPORT);
  return page;
}

/** Kills the browser, and resolves once every process in the sidecar is gone. */
export async function endBrowser({ provider, id }: Sandbox): Promise<void> {
  sessions.delete(id);
  for (const name of await provider.processNames(id)) await provider.forget(id, name);
}
