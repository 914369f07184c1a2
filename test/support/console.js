import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import axe from 'axe-core';
import { chromium } from 'playwright-core';
import { expect } from 'vitest';
import which from 'which';
import { CHROMIUM_NAMES } from '../../dist/shared/defaults.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';

export const DESKTOP = { width: 1200, height: 800 };
export const PHONE = { width: 375, height: 740 };

export const INTERNS_NEED_APPROVAL = fileURLToPath(new URL('interns.cedar', import.meta.url));

/** Markup, a right-to-left override, a zero-width space and a terminal escape. */
export const HOSTILE =
  '<img src=x onerror="document.title=1"><script>alert(1)</script>\u202Egnp.exe\u200B\u001B[2J';

/** Real Chromium, for the console of one stack. */
export class ConsoleBrowser {
  /** What went wrong in any page: script errors, dialogs, policy violations and requests to other servers. */
  problems = [];

  static async start(stack) {
    const executablePath = CHROMIUM_NAMES.map((name) => which.sync(name, { nothrow: true })).find(Boolean);
    const args = ['--no-sandbox', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'];
    return Object.assign(new ConsoleBrowser(), {
      stack,
      browser: await chromium.launch({ executablePath, args }),
    });
  }

  /** A page with cookies of its own, not logged in. `options` are those of Playwright's `newContext`. */
  async newPage(options) {
    const baseURL = this.stack.status.url;
    const context = await this.browser.newContext({ baseURL, viewport: DESKTOP, ...options });
    const page = await context.newPage();
    page.setDefaultTimeout(20_000);
    page.on('pageerror', (error) => this.problems.push(error.message));
    page.on('dialog', (dialog) => this.problems.push(`A dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on('console', (message) => {
      if (message.text().includes('Content Security Policy')) this.problems.push(message.text());
    });
    page.on('request', (request) => {
      if (new URL(request.url()).hostname !== '127.0.0.1') this.problems.push(`Asked for ${request.url()}`);
    });
    return page;
  }

  /** Opens `path`, and logs in with a token through the form. */
  async logIn(token = this.stack.status.token, path = '/console', options = {}) {
    const page = await this.newPage(options);
    await page.goto(path);
    await page.getByLabel('Token').fill(token);
    await page.getByRole('button', { name: 'Log in' }).click();
    await page.getByRole('button', { name: 'Log out' }).waitFor();
    return page;
  }

  /** Closes every page, and fails if any had a problem. */
  async closePages() {
    await Promise.all(this.browser.contexts().map((context) => context.close()));
    expect(this.problems.splice(0)).toEqual([]);
  }

  stop() {
    return this.browser.close();
  }
}

/**
 * Checks a page on a desktop in light and on a phone in dark: axe-core finds nothing serious, and nothing scrolls
 * sideways. With WRIT_SCREENSHOTS set to a folder, also saves a screenshot of each size in each scheme.
 */
export async function checkPage(page, name) {
  const original = page.viewportSize();
  const folder = process.env.WRIT_SCREENSHOTS;
  await page.evaluate(axe.source);
  for (const [size, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme });
      const what = `${name}-${size}-${colorScheme}`;
      if (folder) {
        mkdirSync(folder, { recursive: true });
        await page.screenshot({ path: join(folder, `${what}.png`), fullPage: true, caret: 'initial' });
      }
      if ((size === 'phone') !== (colorScheme === 'dark')) continue;
      const { violations } = await page.evaluate('axe.run({ resultTypes: ["violations"], preload: false })');
      const serious = violations
        .filter(({ impact }) => ['serious', 'critical'].includes(impact))
        .map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
      expect(serious, what).toEqual([]);
      const width = await page.evaluate('document.documentElement.scrollWidth');
      expect(width, `the width of ${what}`).toBeLessThanOrEqual(viewport.width);
    }
  }
  await page.emulateMedia({ colorScheme: 'light' });
  await page.setViewportSize(original);
}

/** Presses Tab until the element has the focus. Fails if the keyboard cannot reach it. */
export async function tabTo(locator) {
  await locator.waitFor();
  for (let presses = 0; presses < 100; presses++) {
    if (await locator.evaluate((element) => element === document.activeElement)) return;
    await locator.page().keyboard.press('Tab');
  }
  throw new Error(`Tab does not reach ${locator}`);
}

/** Runs a query on the stack's ledger, for example to move an expiry into the past. */
export async function inLedger(stack, query) {
  const db = await openSqlite(join(stack.home, 'ledger.db'));
  try {
    return await query(db);
  } finally {
    await db.destroy();
  }
}
