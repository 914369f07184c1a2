import { setTimeout as sleep } from 'node:timers/promises';
import type { Frame, Page } from 'playwright-core';
import { messageOf, WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';

/** A page that is still streaming its HTML after this long is read as it is. */
const PARSED_WITHIN_MS = 2000;
const PAUSE_MS = 50;
/** Playwright and Chromium give these errors no code, so only their text identifies them. */
const CAUSED_BY_NAVIGATION =
  /context was destroyed|Cannot find context|frame was detached|Unable to capture screenshot|Not attached to an active page|navigat/i;

/**
 * Runs `read`, and runs it again if it failed because the page navigated, as a page may do at any time after a
 * click. No try begins after `timeoutMs`, except the second. `read` must change nothing.
 */
export async function despiteNavigation<T>(
  page: Page,
  timeoutMs: number,
  read: () => Promise<T>,
): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (let tries = 1; ; tries++) {
    let hasNavigated = false;
    const onNavigation = (): void => {
      hasNavigated = true;
    };
    await page.waitForLoadState('domcontentloaded', { timeout: PARSED_WITHIN_MS }).catch(() => {});
    page.on('framenavigated', onNavigation);
    try {
      return await read();
    } catch (error) {
      const isTransient = hasNavigated || CAUSED_BY_NAVIGATION.test(messageOf(error).split('\n')[0] ?? '');
      const isLate = tries > 1 && Date.now() > deadline;
      if (!isTransient || isLate || error instanceof WritError || page.isClosed()) throw error;
    } finally {
      page.off('framenavigated', onNavigation);
    }
    await sleep(PAUSE_MS);
  }
}

/** Opens a URL, with one request, and waits until its page has been parsed. */
export async function goTo(page: Page, url: string, timeout: number): Promise<void> {
  let pagesShown = 0;
  const count = (frame: Frame): void => {
    if (frame === page.mainFrame()) pagesShown++;
  };
  page.on('framenavigated', count);
  try {
    await page.goto(url, { timeout, waitUntil: 'domcontentloaded' });
  } catch (error) {
    // Playwright reports a URL that starts a download as an error.
    if (/Download is starting/.test(messageOf(error))) return;
    if (!/interrupted by another navigation/.test(messageOf(error))) throw error;
    // A busy browser may show the previous step's page only now. This URL has been answered, and its page comes next.
    await poll(() => pagesShown > 1, AbortSignal.timeout(timeout)).catch(() => Promise.reject(error));
    await page.waitForLoadState('domcontentloaded', { timeout });
  } finally {
    page.off('framenavigated', count);
  }
}
