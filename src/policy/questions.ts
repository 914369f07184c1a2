import { type Action, destinationOf, needsOfAction } from '../channels/actions.js';
import { statementsOf } from '../channels/sql/action.js';
import { commandLineOf } from '../channels/ssh/action.js';
import { checksOf, isPersistent, needsOf } from '../request/needs.js';
import { grantOf, grantsOf, networkAccessOf, unite } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import { canonicalPath } from '../shared/network/path-pattern.js';
import type { Targets } from '../shared/network/targets.js';
import type { Grant } from '../shared/ticket.js';

/** One thing that a request would do, at one target. */
export interface Question {
  action: string;
  target: string;
  /** Which part of the request it is. */
  part: 'action' | 'probe' | 'cancel' | 'start';
  risk: Grant['risk'];
  writes: boolean;
  input: unknown;
  command?: string;
  path?: string;
}

/** Everything in a request that runs, against everything that it can reach. So no rule is dodged by a probe. */
export function questionsOf(request: ExecutionRequest, targets: Targets): Question[] {
  const { environment, recovery, capability } = request;
  const { grant, reaches } = needsOf(request, targets);
  const network = networkAccessOf(environment.network, targets);
  const wayOut = network ? grantsOf(network) : [];

  const ask = (action: Action, part: Question['part'], more: Grant[]): Question[] => {
    const destination = destinationOf(action, {
      targets,
      network: environment.network,
      isPersistent: isPersistent(request),
    });
    const { sandbox } = needsOfAction(action);
    const grants: Grant[] = [
      ...(destination
        ? grantOf(destination.name, destination.writes && 'write', destination.target?.risk)
        : []),
      ...(sandbox ? [{ targets: ['sandbox'], scopes: [`sandbox:${sandbox}`], risk: 'low' as const }] : []),
      ...more,
    ];
    const details = { action: action.actionType, part, input: action.actionPayload, ...detailsOf(action) };
    return unite(grants).targets.map((target) => {
      const { risk, scopes } = unite(grants.filter((one) => one.targets.includes(target)));
      const isOwn = part === 'action' && capability;
      return {
        ...details,
        target,
        risk: isOwn
          ? unite([
              { ...grant, risk },
              { ...grant, risk: capability.risk },
            ]).risk
          : risk,
        writes: part !== 'probe' && scopes.includes(`${target}:write`),
      };
    });
  };
  const askAside = (action: Action, part: Question['part']): Question[] => {
    const open = part === 'probe' ? wayOut.filter(({ scopes }) => scopes[0]?.endsWith(':read')) : wayOut;
    return ask(action, part, needsOfAction(action).sandbox || action.actionType === 'http' ? open : []);
  };
  const aside = [
    ...checksOf(request).flatMap(([, { probe }]) => askAside(probe, 'probe')),
    ...(recovery.cancel ? askAside(recovery.cancel.action, 'cancel') : []),
    ...(environment.start ? askAside(shellOf(environment.start), 'start') : []),
  ];
  // An action that reaches nothing by itself is still asked about, at the targets of its checks.
  const bare = (target: string): Grant => ({ targets: [target], scopes: [], risk: 'low' });
  const rest = grant.targets.filter(
    (name) =>
      ['verify', 'person'].includes(request.actionType) || !aside.some(({ target }) => target === name),
  );
  const own = ask(request, 'action', [...reaches.flatMap(grantsOf), ...rest.map(bare)]);
  const asCall = ({ command, path, ...one }: Question): Question => ({
    ...one,
    action: 'capability',
    input: capability?.input,
  });
  return [...own, ...(capability ? own.map(asCall) : []), ...aside];
}

const shellOf = (command: string): Action => ({
  actionType: 'shell',
  actionPayload: { command, env: {}, tty: false, background: true },
});

/** Cedar has no lists and no parsers, so what is spread over an action's input is also given as one text. */
function detailsOf({ actionType, actionPayload }: Action): Pick<Question, 'command' | 'path'> {
  switch (actionType) {
    case 'shell':
    case 'ssh':
      return { command: commandLineOf(actionPayload) };
    case 'mcp':
      return actionPayload.target ? {} : { command: commandLineOf(actionPayload) };
    case 'sql':
      return {
        command: statementsOf(actionPayload)
          .map(({ query }) => query)
          .join(';\n'),
      };
    case 'code':
      return { command: actionPayload.source };
    case 'template':
      return { command: actionPayload.setup.join('\n') };
    case 'process':
      return 'input' in actionPayload && typeof actionPayload.input === 'string'
        ? { command: actionPayload.input }
        : {};
    case 'desktop':
      return {
        command: actionPayload.steps
          .flatMap((step) => ('launch' in step ? step.launch : 'type' in step ? step.type : []))
          .join('\n'),
      };
    case 'http':
      return { path: canonicalPath(new URL(actionPayload.url).pathname).replace(/\/+/g, '/') };
    default:
      return {};
  }
}
