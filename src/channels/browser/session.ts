import type { Browser, BrowserContext, CDPSession, Dialog, Page } from 'playwright-core';
import type { MountedProfile } from '../../environments/profile.js';
import { runningSessionProcesses, type SessionProcess } from '../../environments/session-processes.js';
import { type Sandbox, sidecarOf } from '../../sandboxes/provider.js';
import { logFailure } from '../../shared/background-failure.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { LoginState } from '../../shared/profile.js';
import type { SandboxContext } from '../channel.js';
import { connectTo, programFor, VIEWPORT } from './chromium.js';

export const BROWSER_PREFIX = 'browser-';
export const DOWNLOADS = '/tmp/browser/downloads';

/** This worker's connections, by sidecar. They are kept, since a snapshot's references live in them. */
const sessions = new Map<string, Session>();

/** A Chromium in a sandbox's sidecar, where no command, file action or snapshot can reach what it holds. */
export class Session {
  /** The tab that the next step acts on. */
  #current?: Page;
  /** The origins whose storage this connection can read. */
  readonly #visited = new Set<string>();
  /** Set by the action that drives it. Between actions a dialog is dismissed. */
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

  /** The running one, if it was started for the same user and profile. Else a new one. */
  static async open(
    context: SandboxContext<'browser'>,
    profile: MountedProfile | undefined,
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
    // One that no longer answers is replaced, since its profile has the login.
    const again =
      running &&
      (await Session.#connect(sidecar, running, signal).catch(logFailure('Reconnecting to a browser')));
    if (again) return again;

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
    // Playwright has named a folder of the host's, which is not there.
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
    return sized(this.#current);
  }

  turnTo(page: Page): void {
    this.#current = page;
  }

  /** A tab that reads past the cache, and leaves the current one as it is. */
  async sideTab(): Promise<Page> {
    await this.page();
    const page = await sized(await this.context.newPage());
    const devtools = await this.context.newCDPSession(page);
    await devtools.send('Network.enable');
    await devtools.send('Network.setCacheDisabled', { cacheDisabled: true });
    await devtools.send('Network.setBypassServiceWorker', { bypass: true });
    return page;
  }

  /** So that no page is left that could send a write again under a later action. The login stays. */
  async closeTabs(): Promise<void> {
    const old = this.context.pages();
    this.#current = await this.context.newPage();
    await Promise.all(old.map((page) => page.close()));
  }

  /** With what `earlier` has of the sites that it has not seen. */
  async loginState(earlier?: LoginState): Promise<LoginState> {
    const { cookies, origins } = await this.context.storageState({ indexedDB: true });
    const isNews = ({ origin }: { origin: string }): boolean => this.#visited.has(origin);
    return {
      cookies,
      origins: [...origins.filter(isNews), ...(earlier?.origins ?? []).filter((one) => !isNews(one))],
    };
  }
}

async function sized(page: Page): Promise<Page> {
  if (!page.viewportSize()) await page.setViewportSize(VIEWPORT);
  return page;
}

/** Resolves once every process is gone. */
export async function endBrowser({ provider, id }: Sandbox): Promise<void> {
  sessions.delete(id);
  for (const name of await provider.processNames(id)) await provider.forget(id, name);
}
