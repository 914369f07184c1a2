import { logFailure } from '../../shared/background-failure.js';
import { messageOf } from '../../shared/errors.js';
import type { SweepReport } from '../../shared/temporal-names.js';
import { oneLine } from '../../shared/text.js';
import { LedgerUnavailable } from '../../stores/ledger/database/outage.js';

/** The most failures that a report lists, because Temporal limits a payload's size. The log has them all. */
const FAILURES_LISTED = 20;

/**
 * Runs the tasks of a sweep, the periodic clean-up. Failures are collected and not thrown, so that a task
 * that always fails blocks no other task.
 */
export class SweepTasks {
  readonly failures: string[] = [];

  constructor(private readonly signal?: AbortSignal) {}

  /** `task` names the work in a failure message, such as "Removing sandbox 12". */
  async run(task: string, work: () => Promise<unknown>): Promise<void> {
    this.signal?.throwIfAborted();
    try {
      await work();
    } catch (error) {
      // After a ledger outage or an abort, every other task would fail too. Rethrow, so that Temporal retries
      // the whole activity.
      if (error instanceof LedgerUnavailable || this.signal?.aborted) throw error;
      logFailure(task)(error);
      const failure = `${task} failed: ${oneLine(messageOf(error), 400)}`;
      if (this.failures.length < FAILURES_LISTED && !this.failures.includes(failure))
        this.failures.push(failure);
    }
  }
}

/** The result of one sweep activity. `failures` is missing from results that an earlier release recorded. */
export type SweepResult<Field extends keyof SweepReport> = Pick<SweepReport, Field> & { failures?: string[] };
