import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ElementHandle, Page } from 'playwright-core';
import { WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { poll } from '../../shared/poll.js';
import { formatBytes } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import { type Reports, screenshotFile } from '../common/reports.js';
import type { BrowserStepKind, BrowserStepOf, Guard } from './action.js';
import { assertGuard, controlAt, locate, singleMatch } from './elements.js';
import { despiteNavigation, goTo } from './navigation.js';
import type { Passwords } from './passwords.js';
import type { Session } from './session.js';
import type { Watcher } from './watcher.js';

/** What one step works with. */
export interface StepContext {
  page: Page;
  /** Counts from 1. */
  number: number;
  timeout: number;
  signal: AbortSignal;
  context: SandboxContext;
  session: Session;
  watcher: Watcher;
  passwords: Passwords;
  reports: Reports;
  /** Collects what `read` and `screenshot` steps produce, for the action's result. */
  found: { reads: string[]; screenshot?: string };
}

/** Finds the selector's only match, and throws unless it meets the step's `require`. */
async function guardedElement(
  { page, timeout }: StepContext,
  selector: string,
  guard?: Guard,
): Promise<ElementHandle> {
  await assertGuard(page, { origin: guard?.origin });
  const element = await singleMatch(page, selector, timeout);
  await assertGuard(page, guard, element);
  return element;
}

/** Waits until the element is clickable first, so that `require` is checked immediately before the click. */
async function click(stepContext: StepContext, selector: string, guard?: Guard): Promise<void> {
  const { page, timeout } = stepContext;
  const element = await guardedElement(stepContext, selector, guard);
  await element.click({ timeout, trial: true });
  await assertGuard(page, guard, element);
  await stepContext.watcher.untilDoneOrNavigating(element.click({ timeout }));
}

/** The implementation of each kind of browser step. */
export const stepHandlers: {
  [Kind in BrowserStepKind]: (step: BrowserStepOf<Kind>, stepContext: StepContext) => Promise<unknown>;
} = {
  goto: ({ goto }, { page, timeout }) => goTo(page, goto, timeout),

  async click({ click: where, require }, stepContext) {
    if (typeof where === 'string') return click(stepContext, where, require);
    await assertGuard(stepContext.page, require, require && (await controlAt(stepContext.page, where)));
    await stepContext.page.mouse.click(where.x, where.y);
  },

  async fill({ fill, value = '', secret, require }, stepContext) {
    const field = await guardedElement(stepContext, fill, require);
    await (secret
      ? stepContext.passwords.fill(stepContext.page, field, secret)
      : field.fill(value, { timeout: stepContext.timeout }));
  },

  select: async ({ select, value, require }, stepContext) =>
    (await guardedElement(stepContext, select, require)).selectOption(value, {
      timeout: stepContext.timeout,
    }),

  async press({ press, on, require }, stepContext) {
    const { page, passwords, timeout } = stepContext;
    // Other keys could copy or edit a password that is filled in. These two only submit or leave its field.
    if (!['Enter', 'Tab'].includes(press)) await passwords.assertNoneOnPage();
    if (on)
      return stepContext.watcher.untilDoneOrNavigating(
        (await guardedElement(stepContext, on, require)).press(press, { timeout }),
      );
    await assertGuard(page, require, require && (await controlAt(page)));
    await page.keyboard.press(press);
  },

  async type({ type, require }, { page, passwords }) {
    await passwords.assertNoneOnPage();
    await assertGuard(page, require, require && (await controlAt(page)));
    await page.keyboard.type(type);
  },

  hover: async ({ hover, require }, stepContext) =>
    (await guardedElement(stepContext, hover, require)).hover({ timeout: stepContext.timeout }),

  async scroll({ scroll, require }, { page }) {
    await assertGuard(page, require);
    await page.mouse.wheel(0, scroll);
  },

  async wait({ wait, require }, { page, timeout, signal }) {
    await (typeof wait === 'number'
      ? sleep(wait, undefined, { signal })
      : locate(page, wait).filter({ visible: true }).first().waitFor({ timeout }));
    await assertGuard(page, require);
  },

  async read({ read, require }, { page, timeout, found }) {
    const locator = locate(page, read);
    await locator.first().waitFor({ state: 'attached', timeout });
    await assertGuard(page, require);
    const valuesOf = (elements: { localName: string; type?: string; value?: string }[]): unknown[] =>
      elements.map(
        ({ localName, type, value }) =>
          /^(input|textarea|select)$/.test(localName) && type !== 'password' && value,
      );
    const values = await locator.evaluateAll(valuesOf);
    const texts = await locator.allInnerTexts();
    found.reads.push(texts.map((text, at) => values[at] || text).join('\n'));
  },

  async tab({ tab }, { page, session }) {
    const tabs = session.context.pages();
    if (tab === 'close') {
      // Open a blank tab first, because Chromium exits when its last tab closes.
      if (tabs.length === 1) await session.context.newPage();
      return page.close();
    }
    const wanted = tab === 'new' ? await session.context.newPage() : tabs[tab];
    if (!wanted) throw new WritError('step_failed', `the tabs are numbered 0 to ${tabs.length - 1}`);
    session.switchTo(wanted);
    await wanted.bringToFront();
  },

  async upload({ upload, files, require }, stepContext) {
    const given = await Promise.all(
      Object.entries(files).map(async ([name, content]) => ({
        name,
        ...(await stepContext.context.content(content)),
      })),
    );
    if (given.reduce((sum, { bytes }) => sum + bytes, 0) > limits.browserUploadBytes)
      throw new WritError(
        'step_failed',
        `the files to upload total more than ${formatBytes(limits.browserUploadBytes)}`,
      );
    const payloads = await Promise.all(
      given.map(async ({ name, open }) => ({ name, mimeType: '', buffer: await buffer(await open()) })),
    );
    await (await guardedElement(stepContext, upload, require)).setInputFiles(payloads, {
      timeout: stepContext.timeout,
    });
  },

  async download({ download, require }, stepContext) {
    const { downloads } = stepContext.watcher;
    const before = downloads.length;
    const deadline = Date.now() + stepContext.timeout;
    await click(stepContext, download, require);
    await poll(() => downloads.length > before || Date.now() > deadline, stepContext.signal);
    if (downloads.length === before)
      throw new WritError('step_failed', 'it was clicked, and no download began');
  },

  async screenshot({ screenshot, fullPage, require }, { page, timeout, number, passwords, reports, found }) {
    const png = await despiteNavigation(page, timeout, async () => {
      await assertGuard(page, require);
      return page.screenshot({ timeout, fullPage, mask: await passwords.masksOn(page) });
    });
    found.screenshot = (await reports.add(screenshotFile(screenshot, number), [png]))?.uri;
  },
};
