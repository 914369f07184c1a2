import { type Action, destinationOf, needsOfAction, policyFactsOf } from '../channels/actions.js';
import type { PolicyFacts } from '../channels/define-action.js';
import { checksOf, isPersistent, needsOf } from '../request/needs.js';
import { grantOf, grantsOf, mergeGrants, networkAccessOf } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import type { Targets } from '../shared/network/targets.js';
import type { Grant } from '../shared/ticket.js';

/** One Cedar authorization query: one thing that a request would do, at one target. */
export interface Question extends PolicyFacts {
  action: string;
  target: string;
  /** The part of the request that the question is about. */
  part: 'action' | 'probe' | 'cancel' | 'start';
  risk: Grant['risk'];
  writes: boolean;
  input: unknown;
}

/**
 * One question for each part of the request that runs, at each target that the part can reach. Probes,
 * cancels and start commands are included, so that none of them can bypass a rule.
 */
export function questionsOf(request: ExecutionRequest, targets: Targets): Question[] {
  const { environment, recovery, capability } = request;
  const { grant, networkAccesses } = needsOf(request, targets);
  const network = networkAccessOf(environment.network, targets);
  const networkGrants = network ? grantsOf(network) : [];
  const networkContext = { targets, network: environment.network, isPersistent: isPersistent(request) };

  const ask = (action: Action, part: Question['part'], more: Grant[]): Question[] => {
    const destination = destinationOf(action, networkContext);
    const { sandbox } = needsOfAction(action);
    const grants: Grant[] = [
      ...(destination
        ? grantOf(destination.name, destination.writes && 'write', destination.target?.risk)
        : []),
      ...(sandbox ? [{ targets: ['sandbox'], scopes: [`sandbox:${sandbox}`], risk: 'low' as const }] : []),
      ...more,
    ];
    const details = {
      action: action.actionType,
      part,
      input: action.actionPayload,
      ...policyFactsOf(action),
    };
    return mergeGrants(grants).targets.map((target) => {
      const { risk, scopes } = mergeGrants(grants.filter((item) => item.targets.includes(target)));
      const isOwn = part === 'action' && capability;
      return {
        ...details,
        target,
        risk: isOwn
          ? mergeGrants([
              { ...grant, risk },
              { ...grant, risk: capability.risk },
            ]).risk
          : risk,
        writes: part !== 'probe' && scopes.includes(`${target}:write`),
      };
    });
  };
  const askAuxiliary = (action: Action, part: Question['part']): Question[] => {
    const open =
      part === 'probe' ? networkGrants.filter(({ scopes }) => scopes[0]?.endsWith(':read')) : networkGrants;
    return ask(action, part, needsOfAction(action).sandbox || action.actionType === 'http' ? open : []);
  };
  const auxiliary = [
    ...checksOf(request).flatMap(([, { probe }]) => askAuxiliary(probe, 'probe')),
    ...(recovery.cancel ? askAuxiliary(recovery.cancel.action, 'cancel') : []),
    ...(environment.start ? askAuxiliary(shellOf(environment.start), 'start') : []),
  ];
  // An action that reaches no target itself, such as `verify`, is still evaluated at the targets of its
  // checks.
  const bare = (target: string): Grant => ({ targets: [target], scopes: [], risk: 'low' });
  const reachesNothing = !needsOfAction(request).sandbox && !destinationOf(request, networkContext);
  const rest = grant.targets.filter(
    (name) => reachesNothing || !auxiliary.some(({ target }) => target === name),
  );
  const own = ask(request, 'action', [...networkAccesses.flatMap(grantsOf), ...rest.map(bare)]);
  const asCall = ({ command, path, ...item }: Question): Question => ({
    ...item,
    action: 'capability',
    input: capability?.input,
  });
  return [...own, ...(capability ? own.map(asCall) : []), ...auxiliary];
}

const shellOf = (command: string): Action => ({
  actionType: 'shell',
  actionPayload: { command, env: {}, tty: false, background: true },
});
