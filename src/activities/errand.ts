import { randomBytes } from 'node:crypto';
import type { Action } from '../shared/actions/index.js';
import { limits } from '../shared/limits.js';
import type { Outcome } from '../shared/outcome.js';
import { channelOf } from './channels/index.js';
import type { Network } from './egress/networks.js';
import { withNetwork } from './network.js';
import type { Sandbox } from './sandboxes/provider.js';
import { resolveContent, type Step } from './step.js';

/** Performs something that is safe to repeat, such as a probe or a clone. Its output is not shown or saved. */
export function runErrand(
  step: Step,
  action: Action,
  sandbox: Sandbox,
  network: Promise<Network>,
): Promise<Outcome> {
  const { request, known, cancelled, interrupted } = step;
  return withNetwork(network, ({ setup }) =>
    channelOf(action).perform(action.actionPayload, {
      sandbox,
      setup,
      known,
      attempt: `errand-${randomBytes(6).toString('hex')}`,
      timeoutMs: request.timeoutMs,
      previewBytes: limits.probePreviewBytes,
      cancelled,
      interrupted,
      arm: async () => cancelled.throwIfAborted(),
      content: (given) => resolveContent(step, given),
    }),
  );
}
