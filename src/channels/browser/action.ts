import { z } from 'zod';
import { fileContent, uriOf, webAddressAsTyped } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { origin } from '../../shared/network/targets.js';
import { secretName } from '../../shared/secrets/template.js';
import { defineAction, resultType } from '../define-action.js';
import { fillUrl } from '../http/action.js';
import { pause, point, screenshotName, stepList } from '../step-fields.js';

const selector = z.string().trim().min(1).max(2000);
const typed = z.union([z.string(), z.number().transform(String)], 'must be text');

const timed = { timeoutMs: pause.min(1).optional() };
const onPage = {
  ...timed,
  require: z.strictObject({ origin: origin.optional() }).optional(),
  dialog: z
    .union(
      [z.enum(['accept', 'dismiss']), z.strictObject({ accept: z.string() })],
      'must be accept, dismiss or { accept: TEXT }',
    )
    .optional(),
};
const guard = z.strictObject({
  origin: origin.optional(),
  targetId: z.string().optional(),
  text: z.string().optional(),
});
const onElement = { ...onPage, require: guard.optional() };

const kinds = {
  goto: z.strictObject({ goto: webAddressAsTyped, ...timed }),
  click: z.strictObject({
    click: z.union([selector, point], 'must be a selector or { x, y }'),
    ...onElement,
  }),
  fill: z
    .strictObject({ fill: selector, value: typed.optional(), secret: secretName.optional(), ...onElement })
    .refine(
      ({ value, secret }) => (value === undefined) !== (secret === undefined),
      'needs exactly one of value and secret',
    ),
  select: z.strictObject({ select: selector, value: z.union([typed, z.array(typed)]), ...onElement }),
  press: z.strictObject({ press: z.string().min(1).max(100), on: selector.optional(), ...onElement }),
  type: z.strictObject({ type: typed, ...onElement }),
  hover: z.strictObject({ hover: selector, ...onElement }),
  scroll: z.strictObject({ scroll: z.int(), ...onPage }),
  wait: z.strictObject({
    wait: z.union([selector, pause], 'must be a selector, or milliseconds'),
    ...onPage,
  }),
  read: z.strictObject({ read: selector, ...onPage }),
  tab: z.strictObject({
    tab: z.union([z.int().min(0), z.enum(['new', 'close'])], 'must be a number, new or close'),
    ...timed,
  }),
  upload: z.strictObject({
    upload: selector,
    files: z.record(z.string().regex(/^[^/]+$/, 'must be a name with no folder'), fileContent),
    ...onElement,
  }),
  download: z.strictObject({ download: selector, ...onElement }),
  screenshot: z.strictObject({ screenshot: screenshotName, fullPage: z.boolean().optional(), ...onPage }),
};

const payload = z.strictObject({ steps: stepList(kinds) });

export type BrowserPayload = z.output<typeof payload>;
export type BrowserStepKind = keyof typeof kinds;
export type BrowserStepOf<Kind extends BrowserStepKind> = z.output<(typeof kinds)[Kind]>;
export type Guard = z.output<typeof guard>;
export type BrowserStep = BrowserPayload['steps'][number] & Partial<z.output<z.ZodObject<typeof onElement>>>;

const PASSIVE: BrowserStepKind[] = ['goto', 'wait', 'read', 'screenshot', 'scroll', 'hover'];

export const kindOf = (step: object): BrowserStepKind =>
  Object.keys(kinds).find((kind) => kind in step) as BrowserStepKind;

export const isReadOnly = ({ steps }: BrowserPayload): boolean =>
  steps.every((step) => PASSIVE.includes(kindOf(step)));

export const secretsFilledBy = ({ steps }: BrowserPayload): string[] =>
  steps.flatMap((step) => ('secret' in step && step.secret) || []);

export type BrowserResult = { untrusted: true; stepsDone: number; dialogs: JsonObject[] } & Partial<
  Record<'url' | 'title' | 'text' | 'snapshot' | 'screenshot', string>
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
