import { type Action, destinationOf, needsOfAction, policyFactsOf } from '../channels/actions.js';
import type { PolicyFacts } from '../channels/define-action.js';
import { checksOf, isPersistent, needsOf } from '../request/needs.js';
import { grantsOf, grantsOfDestination, mergeGrants, networkAccessOf } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import type { Hazards } from '../request/sql/hazards.js';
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
  /** Why the action's SQL raises its risk, if it does. */
  hazard?: string;
}

/**
 * One question for each part of the request that runs, at each target that the part can reach. The probes of
 * its checks, its `recovery.cancel` and its environment's start command are included, so that none of them
 * can bypass a rule.
 */
export function questionsOf(
  request: ExecutionRequest,
  targets: Targets,
  hazards: Hazards = new Map(),
): Question[] {
  const { environment, recovery, capability } = request;
  const { grant, networkAccesses } = needsOf(request, targets);
  const network = networkAccessOf(environment.network, targets);
  const networkGrants = network ? grantsOf(network) : [];
  const networkContext = { targets, network: environment.network, isPersistent: isPersistent(request) };

  const questionsFor = (action: Action, part: Question['part'], extraGrants: Grant[]): Question[] => {
    const destination = destinationOf(action, networkContext);
    const { sandbox } = needsOfAction(action);
    const hazard = hazards.get(action.actionPayload);
    const grants: Grant[] = [
      ...(hazard ? [hazard.grant] : []),
      ...(destination ? grantsOfDestination(destination, targets) : []),
      ...(sandbox ? [{ targets: ['sandbox'], scopes: [`sandbox:${sandbox}`], risk: 'low' as const }] : []),
      ...extraGrants,
    ];
    const details = {
      action: action.actionType,
      part,
      input: action.actionPayload,
      ...policyFactsOf(action),
    };
    return mergeGrants(grants).targets.map((target) => {
      const { risk, scopes } = mergeGrants(grants.filter((item) => item.targets.includes(target)));
      const isCapabilityAction = part === 'action' && capability;
      return {
        ...details,
        target,
        hazard: hazard?.grant.targets.includes(target) ? hazard.reason : undefined,
        risk: isCapabilityAction
          ? mergeGrants([
              { ...grant, risk },
              { ...grant, risk: capability.risk },
            ]).risk
          : risk,
        writes: part !== 'probe' && scopes.includes(`${target}:write`),
      };
    });
  };
  const auxiliaryQuestionsFor = (action: Action, part: Question['part']): Question[] => {
    const usableGrants =
      part === 'probe' ? networkGrants.filter(({ scopes }) => scopes[0]?.endsWith(':read')) : networkGrants;
    return questionsFor(
      action,
      part,
      needsOfAction(action).sandbox || action.actionType === 'http' ? usableGrants : [],
    );
  };
  const auxiliary = [
    ...checksOf(request).flatMap(([, { probe }]) => auxiliaryQuestionsFor(probe, 'probe')),
    ...(recovery.cancel ? auxiliaryQuestionsFor(recovery.cancel.action, 'cancel') : []),
    ...(environment.start ? auxiliaryQuestionsFor(shellOf(environment.start), 'start') : []),
    // Commands that are already running get the added rules, so a rule against `shell` at a target must apply.
    ...(request.actionType === 'environment' && request.actionPayload.op === 'allow'
      ? auxiliaryQuestionsFor(shellOf(''), 'action').filter(({ target }) => target !== 'sandbox')
      : []),
  ];
  // An action that reaches no target itself, such as `verify`, is still evaluated at the targets of its
  // checks.
  const grantWithoutScopes = (target: string): Grant => ({ targets: [target], scopes: [], risk: 'low' });
  const reachesNothing = !needsOfAction(request).sandbox && !destinationOf(request, networkContext);
  const remainingTargets = grant.targets.filter(
    (name) => reachesNothing || !auxiliary.some(({ target }) => target === name),
  );
  const mainQuestions = questionsFor(request, 'action', [
    ...networkAccesses.flatMap(grantsOf),
    ...remainingTargets.map(grantWithoutScopes),
  ]);
  // A capability is evaluated twice: as the action that it expands to, and as the action `capability` with
  // its input.
  const asCapabilityCall = ({ command, path, ...item }: Question): Question => ({
    ...item,
    action: 'capability',
    input: capability?.input,
  });
  return [...mainQuestions, ...(capability ? mainQuestions.map(asCapabilityCall) : []), ...auxiliary];
}

const shellOf = (command: string): Action => ({
  actionType: 'shell',
  actionPayload: { command, env: {}, tty: false, background: true },
});
