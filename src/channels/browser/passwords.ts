import type { ElementHandle, Locator, Page } from 'playwright-core';
import { WritError } from '../../shared/errors.js';
import type { BrowserServices } from '../services.js';
import { Mismatch, originOf } from './elements.js';

const MARK = 'data-writ-secret';

interface Field {
  value: string;
  setAttribute(name: string, value: string): void;
  dispatchEvent(event: Event): void;
  focus(): void;
}

/** Runs in the page. Typed text would go to whatever had the focus by then. Frameworks watch the element's own setter. */
function setValue(field: Field, { value, mark }: { value: string; mark: string }): void {
  field.setAttribute(mark, '');
  field.focus();
  Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), 'value')?.set?.call(field, value);
  for (const type of ['input', 'change']) field.dispatchEvent(new Event(type, { bubbles: true }));
}

/** Runs in the page. It goes by content, since a page may move the secret into a new field. A wipe tells the page nothing, which could save the blank. */
function markHolders(
  fields: Field[],
  { value, mark, wipe }: { value: string; mark: string; wipe: boolean },
): number {
  const holders = fields.filter((field) => field.value.includes(value));
  for (const field of holders) field.setAttribute(mark, '');
  if (wipe) for (const field of holders) field.value = '';
  return holders.length;
}

/** The fields that one action has filled with secrets. Masking finds only a whole secret, so none may be edited, copied or left. */
export class Passwords {
  readonly #filled: { page: Page; value: string; origin: string }[] = [];

  constructor(private readonly logins: Pick<BrowserServices, 'mayLogIn' | 'revealSecret'>) {}

  async fill(page: Page, field: ElementHandle, name: string): Promise<void> {
    const frame = await field.ownerFrame();
    const origin = originOf(frame?.url() ?? 'about:blank');
    if (!this.logins.mayLogIn(origin, name))
      throw new Mismatch(
        `the field is on no allowed target that lists ${name} under \`logins\` in writ.yaml`,
        { origin },
      );
    const type = await field.getAttribute('type');
    if (type?.toLowerCase() !== 'password')
      throw new Mismatch('a secret goes only into a password field', { type });
    const value = await this.logins.revealSecret(name);
    this.#filled.push({ page, value, origin });
    await field.evaluate(setValue, { value, mark: MARK });
  }

  /** For a key that could change or copy one. */
  async assertNoneOnPage(): Promise<void> {
    if ((await this.#markHolders()) > 0)
      throw new WritError('guard_failed', 'only Enter and Tab can be pressed while a field holds a secret');
  }

  /** What a screenshot must cover. */
  async masksOn(page: Page): Promise<Locator[]> {
    await this.#markHolders();
    return page
      .frames()
      .flatMap((frame) => [
        frame.locator(`[${MARK}]`),
        ...this.#filled
          .filter(({ origin }) => origin === originOf(frame.url()))
          .map(({ value }) => frame.getByText(value)),
      ]);
  }

  async clear(): Promise<void> {
    await this.#markHolders({ wipe: true });
  }

  /** The secret is searched for only at the origin that has had it already. */
  async #markHolders({ wipe = false } = {}): Promise<number> {
    let count = 0;
    for (const { page, value, origin } of this.#filled) {
      if (page.isClosed()) continue;
      for (const frame of page.frames().filter((one) => originOf(one.url()) === origin))
        count += await frame.locator('input, textarea').evaluateAll(markHolders, { value, mark: MARK, wipe });
    }
    return count;
  }
}
