import { WritError } from '../shared/errors.js';
import type { Problem } from './diagnosis.js';

/** Caches what a driver found out about its host. A problem is not cached, so fixing it needs no restart. */
export class Inspection<Findings extends object> {
  #pending?: Promise<Findings | Problem>;

  constructor(private readonly inspect: () => Promise<Findings | Problem>) {}

  async result(): Promise<Findings | Problem> {
    this.#pending ??= this.inspect();
    let result: Findings | Problem | undefined;
    try {
      result = await this.#pending;
      return result;
    } finally {
      if (!result || 'severity' in result) this.#pending = undefined;
    }
  }

  /** Returns the findings, or throws `isolation_unavailable` with the problem and its remedy. */
  async required(): Promise<Findings> {
    const result = await this.result();
    if (!('severity' in result)) return result;
    throw new WritError('isolation_unavailable', `${result.message}. To fix it: ${result.remedy}`);
  }
}
