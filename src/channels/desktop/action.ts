import { z } from 'zod';
import { textWithoutNul } from '../../shared/fields.js';
import { defineAction, resultType } from '../define-action.js';
import { pause, point, screenshotName, stepList } from '../step-fields.js';

const title = textWithoutNul.min(1).max(1000);
/** With `window`, input is refused unless the window with that title has the focus. */
const windowGuard = { window: title.optional() };

const stepSchemas = {
  launch: z.strictObject({ launch: textWithoutNul.min(1) }),
  focus: z.strictObject({ focus: title }),
  click: z.strictObject({
    click: point,
    button: z.enum(['left', 'middle', 'right']).default('left'),
    count: z.int().min(1).max(3).default(1),
    ...windowGuard,
  }),
  type: z.strictObject({ type: textWithoutNul.max(10_000), ...windowGuard }),
  key: z.strictObject({
    key: z.string().regex(/^\w+(\+\w+)*$/, 'must name a key, such as Return or ctrl+s'),
    ...windowGuard,
  }),
  scroll: z.strictObject({ scroll: z.int().min(-1000).max(1000), ...windowGuard }),
  drag: z.strictObject({ drag: z.strictObject({ from: point, to: point }), ...windowGuard }),
  wait: z.strictObject({ wait: pause }),
  screenshot: z.strictObject({ screenshot: screenshotName }),
};

const payload = z.strictObject({ steps: stepList(stepSchemas), ...windowGuard });

export type DesktopPayload = z.output<typeof payload>;
export type DesktopStep = DesktopPayload['steps'][number];

export const desktop = defineAction({
  payload,
  result: resultType<{ untrusted: true; stepsDone: number; window: string | null; screenshot?: string }>(),
  role: 'any',
  // Keyboard access can run any command through a program on the screen, so it needs the exec scope.
  needs: () => ({ sandbox: 'write', usesNetwork: true, scopes: ['sandbox:exec'], inputs: [] }),
  destination: () => undefined,
  policyFacts: ({ steps }) => ({
    command: steps
      .flatMap((step) => ('launch' in step ? step.launch : 'type' in step ? step.type : []))
      .join('\n'),
  }),
  routeKind: () => 'desktop',
  fill: ({ steps }, insert) => ({
    steps: steps.map((step) => ('type' in step ? { ...step, type: insert.text(step.type) } : step)),
  }),
});
