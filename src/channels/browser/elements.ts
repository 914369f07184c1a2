import type { ElementHandle, Frame, Locator, Page } from 'playwright-core';
import { WritError } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { oneLine } from '../../shared/text.js';
import type { Point } from '../step-fields.js';
import type { Guard } from './action.js';

/**
 * When a step clicks on coordinates or types into the focused element, its `require` is checked against the
 * nearest enclosing element of these kinds.
 */
const CONTROLS = 'a, button, input, select, textarea, label, [role], [data-target-id]';

/**
 * The page does not meet the step's `require`. `found` is untrusted page text, so it stays out of the
 * message.
 */
export class GuardMismatch extends WritError {
  constructor(
    why: string,
    readonly found: JsonObject,
  ) {
    super('guard_failed', why);
  }
}

export const originOf = (url: string): string => (URL.canParse(url) ? new URL(url).origin : 'null');

/** `e12` and `ref=e12` are references from the last snapshot. */
export const locate = (page: Page, selector: string): Locator =>
  page.locator(selector.replace(/^(?:ref=)?((?:f\d+)?e\d+)$/, 'aria-ref=$1'));

/**
 * The selector's only match. Returns a handle, not a locator, so the step acts on the element that was
 * checked.
 */
export async function singleMatch(page: Page, selector: string, timeout: number): Promise<ElementHandle> {
  const locator = locate(page, selector);
  await locator.first().waitFor({ state: 'attached', timeout });
  const matches = await locator.count();
  if (matches > 1) throw new GuardMismatch(`the selector matches ${matches} elements`, { matches });
  return locator.elementHandle({ timeout });
}

/** The control at the given point, or the focused control if there is no point. */
export async function controlAt(page: Page, at?: Point): Promise<ElementHandle | null> {
  const element = at ? `document.elementFromPoint(${at.x}, ${at.y})` : 'document.activeElement';
  return (
    await page.evaluateHandle(`${element}?.closest(${JSON.stringify(CONTROLS)}) ?? ${element}`)
  ).asElement();
}

/** Throws `GuardMismatch` unless the page and the element meet `guard`, which is the step's `require`. */
export async function assertGuard(
  page: Page,
  guard: Guard = {},
  element?: ElementHandle | null,
): Promise<void> {
  // Input aimed at an <iframe> goes to the frames inside it, so their origins are checked too.
  const inside = (frame?: Frame | null): Frame[] =>
    frame ? [frame, ...frame.childFrames().flatMap(inside)] : [];
  const frames = guard.origin
    ? [page.mainFrame(), await element?.ownerFrame(), ...inside(await element?.contentFrame())]
    : [];
  for (const origin of frames.flatMap((frame) => (frame ? originOf(frame.url()) : [])))
    if (origin !== guard.origin) throw new GuardMismatch(`the origin is not ${guard.origin}`, { origin });
  if (guard.targetId !== undefined) {
    const targetId =
      (await element?.getAttribute('data-target-id')) ?? (await element?.getAttribute('id')) ?? null;
    if (targetId !== guard.targetId)
      throw new GuardMismatch(`the element's target id is not "${guard.targetId}"`, { targetId });
  }
  if (guard.text !== undefined) {
    const text = oneLine((element && (await labelOf(element))) ?? '', 2000);
    if (text !== oneLine(guard.text, 2000))
      throw new GuardMismatch(`the element's text is not "${guard.text}"`, { text });
  }
}

async function labelOf(element: ElementHandle): Promise<string | null> {
  const isButton = /^(submit|button|reset)$/i.test((await element.getAttribute('type')) ?? '');
  return (
    (await element.innerText()) ||
    (isButton && (await element.getAttribute('value'))) ||
    element.getAttribute('aria-label')
  );
}
