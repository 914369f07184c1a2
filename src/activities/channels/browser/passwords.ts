import type { ElementHandle, Locator, Page } from 'playwright-core';
import { WritError } from '../../../shared/errors.js';
import { reachOf } from '../../../shared/network/reach.js';
import { valueAmong } from '../../../stores/secrets.js';
import type { Step } from '../../step.js';
import { Mismatch, originOf } from './elements.js';

const MARK = 'data-writ-secret';

interface Field {
  value: string;
  isConnected: boolean;
  setAttribute(name: string, value: string): void;
  dispatchEvent(event: Event): void;
  focus(): void;
}

/** Runs in the page. Typed text would go to whatever had the focus by then. Frameworks watch the element's own setter. */
function setValue(field: Field, [value, mark]: string[]): void {
  field.setAttribute(mark ?? '', '');
  if (value) field.focus();
  Object.getOwnPropertyDescriptor(Object.getPrototypeOf(field), 'value')?.set?.call(field, value);
  for (const type of ['input', 'change']) field.dispatchEvent(new Event(type, { bubbles: true }));
}

/** The fields that one action has filled with secrets. Masking finds only a whole secret, so none may be edited, copied or left. */
export class Passwords {
  readonly #filled: { field: ElementHandle; value: string; origin: string }[] = [];

  constructor(private readonly step: Step) {}

  async fill(field: ElementHandle, name: string): Promise<void> {
    const { request, egress, secrets, operation, known } = this.step;
    const origin = originOf((await field.ownerFrame())?.url() ?? '');
    const allowed = reachOf(request.environment.network, egress.settings.targets)?.targets ?? [];
    if (!allowed.some(({ target }) => target.origin === origin && target.logins.includes(name)))
      throw new Mismatch(
        `the field is on no allowed target that lists ${name} under \`logins\` in writ.yaml`,
        { origin },
      );
    const type = await field.getAttribute('type');
    if (type?.toLowerCase() !== 'password')
      throw new Mismatch('a secret goes only into a password field', { type });
    const value = valueAmong(await secrets.visibleTo(operation.identity), name);
    known.add(value);
    this.#filled.push({ field, value, origin });
    await field.evaluate(setValue, [value, MARK]);
  }

  /** For a key that could change or copy one. */
  async assertNoneOnPage(): Promise<void> {
    for (const { field } of this.#filled)
      if (await field.evaluate(({ isConnected }: Field) => isConnected).catch(() => false))
        throw new WritError('guard_failed', 'only Enter and Tab can be pressed while a field holds a secret');
  }

  /** What a screenshot must cover. The secret is searched for only where it has been already. */
  masksOn(page: Page): Locator[] {
    return page
      .frames()
      .flatMap((frame) => [
        frame.locator(`[${MARK}]`),
        ...this.#filled
          .filter(({ origin }) => origin === originOf(frame.url()))
          .map(({ value }) => frame.getByText(value)),
      ]);
  }

  /** A field whose page has gone needs none. */
  async clear(): Promise<void> {
    for (const { field } of this.#filled) await field.evaluate(setValue, ['', MARK]).catch(() => {});
  }
}
