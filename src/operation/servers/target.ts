import type { Action } from '../../channels/actions.js';
import { ownValue } from '../../shared/json.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { Step } from '../step.js';

/** The stdio target that an action calls, if any. Unlike `destinationOf`, this does not throw if the target is gone. */
export function stdioTargetOf({ egress }: Step, action: Action): TargetOf<'stdio'> | undefined {
  const name = action.actionType === 'mcp' ? action.actionPayload.target : undefined;
  const target = name === undefined ? undefined : ownValue(egress.settings.targets, name);
  return target?.kind === 'stdio' ? target : undefined;
}
