import { cloneAccessOf } from '../request/network-access.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { WritError } from '../shared/errors.js';
import { isObject } from '../shared/json.js';
import { oneLine } from '../shared/text.js';
import { perform, readOnlyAttempt } from './attempt.js';
import { openNetwork } from './network.js';
import type { Step } from './step.js';

/** A clone contains every branch and tag. Any other commit, or a ref such as pull/7/head, has to be fetched. */
const CLONE = `git clone --quiet -- "$URL" . || exit
[ -z "$REF" ] || git -c advice.detachedHead=false checkout --quiet "$REF" -- 2>/dev/null ||
  { git fetch --quiet origin "$REF" && git checkout --quiet --detach FETCH_HEAD; }`;

/** Clones `workspace.git` inside the sandbox, through a proxy that allows only reads of that repository's origin. */
export async function clone(step: Step, sandbox: Sandbox): Promise<void> {
  const { request, operation, egress, tickets } = step;
  const { git } = request.environment.workspace;
  const access = cloneAccessOf(git, egress.settings.targets);
  if (!git || !access) return;
  step.progress(`Cloning ${git.url}`);
  // A clone for a probe may run after the action has started, when the ticket's expiry no longer matters.
  if (!operation.startedAt) await tickets.assertMaySend(operation);
  const payload = {
    command: CLONE,
    env: { URL: git.url, REF: git.ref ?? '' },
    tty: false,
    background: false,
  };
  const { error, result } = await perform(step, {
    ...readOnlyAttempt(step, { actionType: 'shell', actionPayload: payload }, 'workspace'),
    sandbox,
    network: () => openNetwork(step, access, sandbox, 'workspace'),
  });
  if (!error) return;
  const reason =
    error.code === 'exit_nonzero' && isObject(result?.stderr) ? result.stderr.text : error.message;
  throw new WritError(
    'provision_failed',
    `${git.url} could not be cloned (${oneLine(String(reason), 600)}). Check the url and the ref; a private repository needs a target with its origin.`,
  );
}
