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
import { assertAsRequired, controlAt, locate, theOne } from './elements.js';
import type { Passwords } from './passwords.js';
import type { Session } from './session.js';
import type { Watch } from './watch.js';

/** What one step works with. */
export interface StepContext {
  page: Page;
  /** Counts from 1. */
  number: number;
  timeout: number;
  signal: AbortSignal;
  context: SandboxContext;
  session: Session;
  watch: Watch;
  passwords: Passwords;
  reports: Reports;
  found: { reads: string[]; screenshot?: string };
}

async function checked(
  { page, timeout }: StepContext,
  selector: string,
  guard?: Guard,
): Promise<ElementHandle> {
  await assertAsRequired(page, { origin: guard?.origin });
  const element = await theOne(page, selector, timeout);
  await assertAsRequired(page, guard, element);
  return element;
}

/** Waits until the element is clickable first, so that the guard is checked immediately before the click. */
async function click(hand: StepContext, selector: string, guard?: Guard): Promise<void> {
  const { page, timeout } = hand;
  const element = await checked(hand, selector, guard);
  await element.click({ timeout, trial: true });
  await assertAsRequired(page, guard, element);
  await hand.watch.untilUnderWay(element.click({ timeout }));
}

/** The implementation of each kind of browser step. */
export const performers: {
  [Kind in BrowserStepKind]: (step: BrowserStepOf<Kind>, hand: StepContext) => Promise<unknown>;
} = {
  goto: ({ goto }, { page, timeout }) =>
    page.goto(goto, { timeout, waitUntil: 'domcontentloaded' }).catch((error) => {
      if (!/Download is starting/.test(error.message)) throw error;
    }),

  async click({ click: where, require }, hand) {
    if (typeof where === 'string') return click(hand, where, require);
    await assertAsRequired(hand.page, require, require && (await controlAt(hand.page, where)));
    await hand.page.mouse.click(where.x, where.y);
  },

  async fill({ fill, value = '', secret, require }, hand) {
    const field = await checked(hand, fill, require);
    await (secret
      ? hand.passwords.fill(hand.page, field, secret)
      : field.fill(value, { timeout: hand.timeout }));
  },

  select: async ({ select, value, require }, hand) =>
    (await checked(hand, select, require)).selectOption(value, { timeout: hand.timeout }),

  async press({ press, on, require }, hand) {
    const { page, passwords, timeout } = hand;
    if (!['Enter', 'Tab'].includes(press)) await passwords.assertNoneOnPage();
    if (on) return hand.watch.untilUnderWay((await checked(hand, on, require)).press(press, { timeout }));
    await assertAsRequired(page, require, require && (await controlAt(page)));
    await page.keyboard.press(press);
  },

  async type({ type, require }, { page, passwords }) {
    await passwords.assertNoneOnPage();
    await assertAsRequired(page, require, require && (await controlAt(page)));
    await page.keyboard.type(type);
  },

  hover: async ({ hover, require }, hand) =>
    (await checked(hand, hover, require)).hover({ timeout: hand.timeout }),

  async scroll({ scroll, require }, { page }) {
    await assertAsRequired(page, require);
    await page.mouse.wheel(0, scroll);
  },

  async wait({ wait, require }, { page, timeout, signal }) {
    await (typeof wait === 'number'
      ? sleep(wait, undefined, { signal })
      : locate(page, wait).filter({ visible: true }).first().waitFor({ timeout }));
    await assertAsRequired(page, require);
  },

  async read({ read, require }, { page, timeout, found }) {
    const locator = locate(page, read);
    await locator.first().waitFor({ state: 'attached', timeout });
    await assertAsRequired(page, require);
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
      // Chromium exits when its last tab closes.
      if (tabs.length === 1) await session.context.newPage();
      return page.close();
    }
    const wanted = tab === 'new' ? await session.context.newPage() : tabs[tab];
    if (!wanted) throw new WritError('step_failed', `the tabs are numbered 0 to ${tabs.length - 1}`);
    session.turnTo(wanted);
    await wanted.bringToFront();
  },

  async upload({ upload, files, require }, hand) {
    const given = await Promise.all(
      Object.entries(files).map(async ([name, content]) => ({
        name,
        ...(await hand.context.content(content)),
      })),
    );
    if (given.reduce((sum, { bytes }) => sum + bytes, 0) > limits.browserUploadBytes)
      throw new WritError(
        'step_failed',
        `its files are larger than ${formatBytes(limits.browserUploadBytes)}`,
      );
    const payloads = await Promise.all(
      given.map(async ({ name, open }) => ({ name, mimeType: '', buffer: await buffer(await open()) })),
    );
    await (await checked(hand, upload, require)).setInputFiles(payloads, { timeout: hand.timeout });
  },

  async download({ download, require }, hand) {
    const { downloads } = hand.watch;
    const before = downloads.length;
    const deadline = Date.now() + hand.timeout;
    await click(hand, download, require);
    await poll(() => downloads.length > before || Date.now() > deadline, hand.signal);
    if (downloads.length === before)
      throw new WritError('step_failed', 'it was clicked, and no download began');
  },

  async screenshot({ screenshot, fullPage, require }, { page, timeout, number, passwords, reports, found }) {
    await assertAsRequired(page, require);
    const png = await page.screenshot({ timeout, fullPage, mask: await passwords.masksOn(page) });
    found.screenshot = (await reports.add(screenshotFile(screenshot, number), [png]))?.uri;
  },
};
