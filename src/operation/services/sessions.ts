import type { SessionServices } from '../../channels/services.js';
import type { Network } from '../../egress/networks.js';
import { networkAccessOf } from '../../request/network-access.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import { asJson, isObject } from '../../shared/json.js';
import { cancelledBeforeStart } from '../../shared/outcome.js';
import { poll } from '../../shared/poll.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { NO_NETWORK, openNetwork, withoutNetwork } from '../network.js';
import type { Step } from '../step.js';

/** What a channel needs in order to keep a session process, such as an interpreter, across operations. */
export function sessionServices(step: Step, sandbox: Sandbox): SessionServices {
  const { operation, request, egress } = step;
  const open = async (processName: string): Promise<Network> => {
    const access = networkAccessOf(request.environment.network, egress.settings.targets);
    if (!access) return NO_NETWORK;
    return openNetwork(step, access, sandbox, 'action', {
      namePrefix: processName,
    });
  };
  return {
    takeTurn: (prefix, work) => takeTurn(step, sandbox, prefix, work),
    rightsFingerprint: () => fingerprintOf(asJson([request.environment.network, operation.identity])),
    openNetwork: open,
    reopenNetwork: (processName) => open(processName).catch((error) => withoutNetwork(step, error)),
    async setupWithoutNetwork() {
      const { files, env } = await egress.trustSetup();
      return { files, env: { ...env, ...request.environment.env } };
    },
  };
}

/** Runs `work` when no other call to the same session process is under way. */
function takeTurn<T>(step: Step, sandbox: Sandbox, prefix: string, work: () => Promise<T>): Promise<T> {
  const { ledger, mutex, operation, cancelled, interrupted } = step;
  const { environmentKey } = operation;
  const stopWaiting = AbortSignal.any([cancelled, interrupted]);
  // This worker's mutex does not know of a call that an earlier worker sent, so the ledger is asked too.
  const isUnderWay = ({ state, recoveryToken }: Operation): boolean =>
    state === 'sent' && isObject(recoveryToken) && String(recoveryToken.name).startsWith(prefix);
  const isFree = async (): Promise<boolean> =>
    !environmentKey || !(await ledger.operations.listActiveIn(environmentKey)).some(isUnderWay);
  let hasBegun = false;
  const whenFree = async (): Promise<T> => {
    await poll(isFree, stopWaiting);
    hasBegun = true;
    return work();
  };
  return mutex.take(`${sandbox.id} ${prefix}`, whenFree, stopWaiting).catch((error) => {
    throw cancelled.aborted && !hasBegun ? cancelledBeforeStart() : error;
  });
}
