import type { LifecycleServices } from '../../channels/services.js';
import { environmentKeyOf } from '../../environments/dependencies.js';
import type { Check } from '../../request/check.js';
import type { CheckResult } from '../../shared/observation.js';
import { awaitBackgroundEnd } from '../background-processes.js';
import { continueProcesses, listCarriedProcesses } from '../carried-processes.js';
import { failureOf } from '../checks/failure.js';
import { secretsOfEnvironment } from '../known-secrets.js';
import type { Step } from '../step.js';
import { refreshRunningNetworks } from '../widenings.js';

export type RunChecks = (checks: Check[]) => Promise<CheckResult[]>;

/** What the `environment` and `template` channels need from the operation. */
export function lifecycleServices(step: Step, runChecks: RunChecks | undefined): LifecycleServices {
  const { operation, request, ledger, artifacts, host, mutex, wakeTimer } = step;
  return {
    operation,
    request,
    ledger,
    artifacts,
    host,
    mutex,
    wakeTimer,
    secretsOf: (environment) => secretsOfEnvironment(step, environment),
    async checkReadiness(checks) {
      if (!runChecks) throw new Error("Only an operation's own action can run checks");
      return failureOf(await runChecks(checks), 'evidence_failed');
    },
    awaitBackgroundEnd: () => awaitBackgroundEnd(step),
    continueProcesses: (image) => continueProcesses(step, image),
    listCarriedProcesses: () => listCarriedProcesses(step),
    refreshRunningNetworks: () => refreshRunningNetworks(environmentKeyOf(operation)),
  };
}
