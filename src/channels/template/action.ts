import { z } from 'zod';
import { shortName, textWithoutNul } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { defineAction, resultType } from '../define-action.js';

const step = textWithoutNul.min(1);

const payload = z.strictObject({
  name: shortName,
  version: z.int().min(1).max(999_999_999).optional(),
  setup: z
    .union([step.transform((command) => [command]), z.array(step)], 'must be a command, or a list of them')
    .default([]),
});

export type TemplatePayload = z.output<typeof payload>;

/** Builds a template: a saved workspace, prepared by `setup`, from which later sandboxes can start. */
export const template = defineAction({
  payload,
  result: resultType<JsonObject>(),
  role: 'request-only',
  needs: () => ({
    sandbox: 'write',
    usesNetwork: true,
    scopes: ['sandbox:exec', 'template:build'],
    inputs: [],
  }),
  destination: () => undefined,
  policyFacts: ({ setup }) => ({ command: setup.join('\n') }),
  routeKind: null,
  fill: () => ({}),
});
