import { Traffic } from '../../egress/traffic.js';
import type { OpenProfile } from '../../environments/profile.js';
import { sidecarOf } from '../../sandboxes/provider.js';
import { logFailure } from '../../shared/background-failure.js';
import { type Failure, hasCode, messageOf, WritError } from '../../shared/errors.js';
import { answerLost, cancelledBeforeStart, type Outcome } from '../../shared/outcome.js';
import { countOf, oneLine } from '../../shared/text.js';
import { whileOpen } from '../../shared/while-open.js';
import type { SandboxContext } from '../channel.js';
import { stopFailure } from '../common/process-channel.js';
import { timeLimit } from '../common/time-limit.js';
import { defineChannel } from '../define-channel.js';
import { type BrowserPayload, browser, isReadOnly } from './action.js';
import { BROWSER_PREFIX, endBrowser, Session } from './session.js';
import { StepRunner } from './step-runner.js';

const START_WITHIN_MS = 120_000;

export const channel = defineChannel<typeof browser, 'browser' | 'sessions'>(browser, {
  perform: (payload, context) => context.sessions.takeTurn(BROWSER_PREFIX, () => perform(payload, context)),

  /** The proxy records each write before sending it, so the ledger shows whether this attempt sent any. */
  async recover(payload, _, context) {
    await saveLoginAndCloseTabs(context);
    if (await context.browser.hasSentWrite())
      return answerLost('The browser', 'its worker stopped before the answer was recorded');
    if (isReadOnly(payload)) return 'never_sent';
    const message =
      'The worker stopped midway, before any write was sent. Send the steps again under a new operationId.';
    const error: Failure = context.cancelled.aborted
      ? cancelledBeforeStart().failure
      : { code: 'step_failed', message };
    return {
      effect: 'none',
      summary: 'The browser was interrupted',
      ranToEnd: false,
      error,
      isLastRoute: true,
    };
  },

  stop: (_, sandbox) => endBrowser(sidecarOf(sandbox)),
});

/**
 * Starts or reuses the browser. The profile is checked again for every action, and the browser is killed if
 * its profile may not be used any more.
 */
async function open(
  context: SandboxContext<'browser'>,
): Promise<{ session: Session; profile?: OpenProfile }> {
  const { sandbox, output, cancelled, interrupted } = context;
  try {
    // A probe (the only attempt without `output`) opens the profile read-only.
    const writer = output ? sandbox.id : undefined;
    const profile = await context.browser.openProfile(writer);
    const signal = timeLimit(START_WITHIN_MS, cancelled, interrupted);
    return { profile, session: await Session.open(context, profile, signal) };
  } catch (error) {
    if (hasCode(error, 'profile_unavailable')) await endBrowser(sidecarOf(sandbox));
    if (error instanceof WritError || interrupted.aborted) throw error;
    if (cancelled.aborted) throw cancelledBeforeStart();
    throw new WritError(
      'provision_failed',
      `The browser did not start: ${oneLine(messageOf(error), 300)}. Check resourceBudget, or run \`writ doctor\`.`,
    );
  }
}

async function perform({ steps }: BrowserPayload, context: SandboxContext<'browser'>): Promise<Outcome> {
  const { by, cancelled, timeoutMs } = context;
  const { session, profile } = await open(context);
  const { sidecar, process } = session;
  const traffic = new Traffic();
  const finished = new AbortController();
  const signal = timeLimit(timeoutMs, cancelled);
  const kill = (): Promise<void> => sidecar.provider.kill(sidecar.id, process.name);
  const isProbe = by === 'probe';
  await context.arm({ name: process.name });
  // Stopping a probe must not kill the caller's browser. Each probe step has its own timeout.
  if (!isProbe)
    signal.addEventListener('abort', () => kill().catch(logFailure('Killing a browser')), {
      signal: finished.signal,
    });
  const probeTab = isProbe ? await session.probeTab() : undefined;
  const runner = new StepRunner(session, traffic, context, signal, probeTab);
  try {
    await whileOpen(context.browser.openNetwork(sidecar, traffic), async () => {
      await runner.run(steps);
      await context.sent();
    }).catch((error) => {
      if (!(error instanceof WritError) || traffic.events.length > 0) throw error;
      runner.failure = error.failure;
    });
    finished.abort();
    const stoppedFor = signal.aborted ? (cancelled.aborted ? 'cancelled' : 'timeout') : undefined;
    if (stoppedFor && !isProbe) await kill();
    const stop = stoppedFor ? stopFailure(stoppedFor) : await crashOf(session);
    const result = await runner.observe();
    const saveFailureNote = stop ? undefined : await runner.unlessHung(saveProfile(session, profile));
    if (traffic.lost)
      await runner.unlessHung(session.closeTabs()).catch(async (error) => {
        await runner.logCleanUp("Closing a browser's tabs")(error);
        return endBrowser(sidecar);
      });
    const outcome = conclude(traffic, runner.stepsDone, steps.length, stop ?? runner.failure);
    return {
      ...outcome,
      summary: outcome.summary + (saveFailureNote ?? ''),
      result,
      reports: runner.reports.kept,
      isLastRoute: runner.mayHaveActed,
    };
  } finally {
    finished.abort();
    runner.stop();
    await probeTab?.close().catch(runner.logCleanUp("Closing a probe's tab"));
  }
}

/** The reason why the browser process exited, or undefined if it is still running. */
async function crashOf({ process: { attached } }: Session): Promise<Failure | undefined> {
  if (!(await attached.hasEnded())) return undefined;
  const end = await attached.ended().catch(logFailure('Reading why a browser ended'));
  const reason = end?.kind === 'exited' && end.stoppedFor;
  if (reason && reason !== 'cancelled') return stopFailure(reason);
  return {
    code: 'step_failed',
    message:
      'The browser crashed, or its page hung, and its tabs are gone. The next action starts a new one.',
  };
}

function conclude(
  { lost, hasWritten, hasSent }: Traffic,
  done: number,
  all: number,
  failure?: Failure,
): Outcome {
  const message =
    'The browser stopped at a write whose answer was lost, and a retry has since resolved that write. Send the steps that are left.';
  const error = failure ?? (done < all ? { code: 'step_failed' as const, message } : undefined);
  const summary = `The browser took ${error ? `${done} of ` : ''}${countOf(all, 'step')}`;
  const effect = !hasWritten ? 'none' : error ? 'partial' : 'applied';
  const ending = { effect, summary, ranToEnd: !error, error } as const;
  if (!lost) return { ...ending, basis: hasSent ? 'reported' : 'observed' };
  const cause = lost.status ? `the answer was ${lost.status}` : 'no answer came';
  return { ...answerLost(`The browser's ${lost.method} to ${lost.host}`, cause), ending };
}

/**
 * Saves the login profile. A failure only returns text for the summary, because the action has had its
 * effect.
 */
async function saveProfile(session: Session, profile?: OpenProfile): Promise<string | undefined> {
  if (!profile?.save) return undefined;
  try {
    await profile.save(await session.loginState(await profile.read()));
    return undefined;
  } catch (error) {
    return `; its profile was not saved (${oneLine(messageOf(error), 120)})`;
  }
}

/**
 * After a worker died: saves the browser's login, and closes its tabs so that no page can send another write.
 */
async function saveLoginAndCloseTabs(context: SandboxContext<'browser'>): Promise<void> {
  try {
    const { session, profile } = await open(context);
    await saveProfile(session, profile);
    await session.closeTabs();
  } catch {
    context.interrupted.throwIfAborted();
    await endBrowser(sidecarOf(context.sandbox));
  }
}
