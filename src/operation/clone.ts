import { cloneAccessOf } from '../request/network-access.js';
import { type Sandbox, sidecarOf } from '../sandboxes/provider.js';
import { copyFolder } from '../sandboxes/transfer.js';
import { WritError } from '../shared/errors.js';
import { WORKSPACE } from '../shared/fields.js';
import { isObject } from '../shared/json.js';
import type { Outcome } from '../shared/outcome.js';
import { oneLine } from '../shared/text.js';
import { perform, readOnlyAttempt } from './attempt.js';
import { openHelperNetwork, openNetwork } from './network.js';
import { type Step, sandboxSpecOf } from './step.js';

/** A clone contains every branch and tag. Any other commit, or a ref such as pull/7/head, has to be fetched. */
const CLONE = `git clone --quiet -- "$URL" . || exit
[ -z "$REF" ] || git -c advice.detachedHead=false checkout --quiet "$REF" -- 2>/dev/null ||
  { git fetch --quiet origin "$REF" && git checkout --quiet --detach FETCH_HEAD; }`;
const NOT_FOUND_EXIT_CODE = 127;

/**
 * Clones `workspace.git` inside the sandbox, through a proxy that allows only reads of that repository's origin. If the
 * request's image has no git, a sidecar with the provider's default image makes the clone.
 */
export async function clone(step: Step, sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const { request, operation, egress, tickets, progress } = step;
  const { git } = request.environment.workspace;
  const access = cloneAccessOf(git, egress.settings.targets);
  if (!git || !access) return;
  progress(`Cloning ${git.url}`);
  // A clone for a probe may run after the action has started, when the ticket's expiry no longer matters.
  if (!operation.startedAt) await tickets.assertMaySend(operation);
  const payload = {
    command: CLONE,
    env: { URL: git.url, REF: git.ref ?? '' },
    tty: false,
    background: false,
  };
  const cloneIn = (place: Sandbox, open: typeof openHelperNetwork): Promise<Outcome> =>
    perform(step, {
      ...readOnlyAttempt(step, { actionType: 'shell', actionPayload: payload }, 'workspace'),
      sandbox: place,
      network: () => open(step, access, place, 'workspace'),
    });

  const outcome = await cloneIn(sandbox, openNetwork);
  const spec = sandboxSpecOf(request);
  if (!lacksGit(outcome) || !spec.imageRef) return assertCloned(git.url, outcome);
  const sidecar = sidecarOf(sandbox);
  try {
    await sidecar.provider.create(sidecar.id, { ...spec, imageRef: undefined }, { signal, progress });
    assertCloned(git.url, await cloneIn(sidecar, openHelperNetwork));
    await copyFolder(sidecar, sandbox, WORKSPACE, signal);
  } finally {
    await sidecar.provider.destroy(sidecar.id);
  }
}

const lacksGit = ({ result }: Outcome): boolean => result?.exitCode === NOT_FOUND_EXIT_CODE;

function assertCloned(url: string, outcome: Outcome): void {
  const { error, result } = outcome;
  if (!error) return;
  const reason =
    error.code === 'exit_nonzero' && isObject(result?.stderr) ? result.stderr.text : error.message;
  const remedy = lacksGit(outcome)
    ? "Install git on the host, or in the provider's default `image`"
    : 'Check the url and the ref; a private repository needs a target with its origin';
  throw new WritError(
    'provision_failed',
    `${url} could not be cloned (${oneLine(String(reason), 600)}). ${remedy}.`,
  );
}
