import { z } from 'zod';
import { fileContent, uriOf, webAddressAsTyped } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { origin } from '../../shared/network/targets.js';
import { secretName } from '../../shared/secrets/template.js';
import { defineAction, resultType } from '../define-action.js';
import { fillUrl } from '../http/action.js';
import { pause, point, screenshotName, stepList } from '../step-fields.js';

const selector = z.string().trim().min(1).max(2000);
const textOrNumber = z.union([z.string(), z.number().transform(String)], 'must be text');

const timeoutField = { timeoutMs: pause.min(1).optional() };
const pageStepFields = {
  ...timeoutField,
  require: z.strictObject({ origin: origin.optional() }).optional(),
  dialog: z
    .union(
      [z.enum(['accept', 'dismiss']), z.strictObject({ accept: z.string() })],
      'must be accept, dismiss or { accept: TEXT }',
    )
    .optional(),
};
/**
 * A step's `require`: the page's origin, and the element's id and text. On a mismatch the step is refused, so
 * that input never goes to the wrong page or element.
 */
const guard = z.strictObject({
  origin: origin.optional(),
  targetId: z.string().optional(),
  text: z.string().optional(),
});
const elementStepFields = { ...pageStepFields, require: guard.optional() };

const kinds = {
  goto: z.strictObject({ goto: webAddressAsTyped, ...timeoutField }),
  click: z.strictObject({
    click: z.union([selector, point], 'must be a selector or { x, y }'),
    ...elementStepFields,
  }),
  fill: z
    .strictObject({
      fill: selector,
      value: textOrNumber.optional(),
      secret: secretName.optional(),
      ...elementStepFields,
    })
    .refine(
      ({ value, secret }) => (value === undefined) !== (secret === undefined),
      'needs exactly one of value and secret',
    ),
  select: z.strictObject({
    select: selector,
    value: z.union([textOrNumber, z.array(textOrNumber)]),
    ...elementStepFields,
  }),
  press: z.strictObject({ press: z.string().min(1).max(100), on: selector.optional(), ...elementStepFields }),
  type: z.strictObject({ type: textOrNumber, ...elementStepFields }),
  hover: z.strictObject({ hover: selector, ...elementStepFields }),
  scroll: z.strictObject({ scroll: z.int(), ...pageStepFields }),
  wait: z.strictObject({
    wait: z.union([selector, pause], 'must be a selector, or milliseconds'),
    ...pageStepFields,
  }),
  read: z.strictObject({ read: selector, ...pageStepFields }),
  tab: z.strictObject({
    tab: z.union([z.int().min(0), z.enum(['new', 'close'])], 'must be a number, new or close'),
    ...timeoutField,
  }),
  upload: z.strictObject({
    upload: selector,
    files: z.record(z.string().regex(/^[^/]+$/, 'must be a name with no folder'), fileContent),
    ...elementStepFields,
  }),
  download: z.strictObject({ download: selector, ...elementStepFields }),
  screenshot: z.strictObject({
    screenshot: screenshotName,
    fullPage: z.boolean().optional(),
    ...pageStepFields,
  }),
};

const payload = z.strictObject({ steps: stepList(kinds) });

export type BrowserPayload = z.output<typeof payload>;
export type BrowserStepKind = keyof typeof kinds;
export type BrowserStepOf<Kind extends BrowserStepKind> = z.output<(typeof kinds)[Kind]>;
export type Guard = z.output<typeof guard>;
export type BrowserStep = BrowserPayload['steps'][number] &
  Partial<z.output<z.ZodObject<typeof elementStepFields>>>;

const READ_ONLY_STEPS: BrowserStepKind[] = ['goto', 'wait', 'read', 'screenshot', 'scroll', 'hover'];

export const kindOf = (step: object): BrowserStepKind =>
  Object.keys(kinds).find((kind) => kind in step) as BrowserStepKind;

export const isReadOnly = ({ steps }: BrowserPayload): boolean =>
  steps.every((step) => READ_ONLY_STEPS.includes(kindOf(step)));

export const secretsFilledBy = ({ steps }: BrowserPayload): string[] =>
  steps.flatMap((step) => ('secret' in step && step.secret) || []);

export type BrowserResult = { untrusted: true; stepsDone: number; dialogs: JsonObject[] } & Partial<
  Record<'url' | 'title' | 'text' | 'snapshot' | 'screenshot', string> & { errors: string[] }
>;

export const browser = defineAction({
  payload,
  result: resultType<BrowserResult>(),
  role: 'any',
  needs: (given) => ({
    sandbox: isReadOnly(given) ? 'read' : 'write',
    usesNetwork: false,
    scopes: ['sandbox:browse', ...secretsFilledBy(given).map((name) => `secret:${name}`)],
    inputs: given.steps.flatMap((step) => ('files' in step ? Object.values(step.files).flatMap(uriOf) : [])),
  }),
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: ({ steps }) =>
    steps.some((step) => 'click' in step && typeof step.click !== 'string') ? 'visual' : 'dom',
  // Selectors take no placeholders, because an inserted value could select a different element.
  fill: ({ steps }, insert) => ({
    steps: steps.map((step) => ({
      ...step,
      ...('goto' in step && { goto: fillUrl(step.goto, insert) }),
      ...insert.text(
        Object.fromEntries(
          Object.entries(step).filter(([key]) => ['value', 'type', 'require'].includes(key)),
        ),
      ),
    })),
  }),
});
