import type { ElementHandle, Locator, Page } from 'playwright-core';
import { WritError } from '../../shared/errors.js';
import type { BrowserServices } from '../services.js';
import { GuardMismatch, originOf } from './elements.js';

const SECRET_ATTRIBUTE = 'data-writ-secret';

interface Field {
  value: string;
  setAttribute(name: string, value: string): void;
  dispatchEvent(event: Event): void;
  focus(): void;
}

/**
 * Runs in the page. Sets the value directly, because typed text would go to whichever element has the focus
 * by then. It uses the prototype's setter, because frameworks intercept the element's own.
 */
function setValue(field: Field, { value, mark }: { value: string; mark: string }): void {
  field.setAttribute(mark, '');
  field.focus();
  Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), 'value')?.set?.call(field, value);
  for (const type of ['input', 'change']) field.dispatchEvent(new Event(type, { bubbles: true }));
}

/**
 * Runs in the page. Marks and counts the fields that contain the secret, which the page may have moved to a
 * new field. Wiping fires no event, so the page does not save the empty value.
 */
function markHolders(
  fields: Field[],
  { value, mark, wipe }: { value: string; mark: string; wipe: boolean },
): number {
  const holders = fields.filter((field) => field.value.includes(value));
  for (const field of holders) field.setAttribute(mark, '');
  if (wipe) for (const field of holders) field.value = '';
  return holders.length;
}

/**
 * Tracks the fields that one action filled with secrets. Masking only finds a whole secret, so such a field
 * must not be edited, copied or left filled.
 */
export class Passwords {
  readonly #filled: { page: Page; value: string; origin: string }[] = [];

  constructor(private readonly logins: Pick<BrowserServices, 'mayLogIn' | 'revealSecret'>) {}

  async fill(page: Page, field: ElementHandle, name: string): Promise<void> {
    const frame = await field.ownerFrame();
    const origin = originOf(frame?.url() ?? 'about:blank');
    if (!this.logins.mayLogIn(origin, name))
      throw new GuardMismatch(
        `the field is on no allowed target that lists ${name} under \`logins\` in writ.yaml`,
        { origin },
      );
    const type = await field.getAttribute('type');
    if (type?.toLowerCase() !== 'password')
      throw new GuardMismatch('a secret goes only into a password field', { type });
    const value = await this.logins.revealSecret(name);
    this.#filled.push({ page, value, origin });
    await field.evaluate(setValue, { value, mark: SECRET_ATTRIBUTE });
  }

  /** Call before pressing a key that could edit or copy a secret. */
  async assertNoneOnPage(): Promise<void> {
    if ((await this.#markHolders()) > 0)
      throw new WritError('guard_failed', 'only Enter and Tab can be pressed while a field holds a secret');
  }

  /** The elements that a screenshot must cover. */
  async masksOn(page: Page): Promise<Locator[]> {
    await this.#markHolders();
    return page
      .frames()
      .flatMap((frame) => [
        frame.locator(`[${SECRET_ATTRIBUTE}]`),
        ...this.#filled
          .filter(({ origin }) => origin === originOf(frame.url()))
          .map(({ value }) => frame.getByText(value)),
      ]);
  }

  async clear(): Promise<void> {
    await this.#markHolders({ wipe: true });
  }

  /**
   * Marks and counts the fields that hold a secret. Searching passes the secret to the frame, so only frames
   * of the origin that already received the secret are searched.
   */
  async #markHolders({ wipe = false } = {}): Promise<number> {
    let count = 0;
    for (const { page, value, origin } of this.#filled) {
      if (page.isClosed()) continue;
      for (const frame of page.frames().filter((candidate) => originOf(candidate.url()) === origin))
        count += await frame
          .locator('input, textarea')
          .evaluateAll(markHolders, { value, mark: SECRET_ATTRIBUTE, wipe });
    }
    return count;
  }
}
