import type { z } from 'zod';
import type { Target } from '../shared/network/targets.js';
import type { Channel, ChannelContext, RemoteContext, SandboxContext } from './channel.js';
import type { ActionNeeds, Destination } from './define-action.js';
import type { ServiceName } from './services.js';

interface Declaration {
  payload: z.ZodType;
  needs(payload: never): ActionNeeds;
  destination(payload: never, network: never): Destination | undefined;
}

type PayloadOf<Action extends Declaration> = z.output<Action['payload']>;

/** A channel gets a sandbox only if its action always needs one, and an egress client only if it always has a destination. */
type ContextOf<Action extends Declaration, Used extends ServiceName> = false extends ReturnType<
  Action['needs']
>['sandbox']
  ? ReturnType<Action['destination']> extends Destination
    ? RemoteContext<ReturnType<Action['destination']>>
    : ChannelContext
  : SandboxContext<Used>;

/** What `channels/<type>/channel.ts` exports as `channel`. */
export interface ChannelDefinition<Payload> {
  action: Declaration;
  /**
   * The context is typed `never` here because the caller builds the right context from the same declaration.
   */
  implementationFor(payload: Payload, target?: Target): Promise<Channel<Payload, never>>;
}

/**
 * Ties an implementation to its action's declaration, which gives the types of its payload and context. A
 * sandboxed channel names the services that it needs: `defineChannel<typeof code, 'sessions'>(code, ...)`.
 */
export function defineChannel<Action extends Declaration, Used extends ServiceName = never>(
  action: Action,
  implementation: NoInfer<Channel<PayloadOf<Action>, ContextOf<Action, Used>>>,
): ChannelDefinition<PayloadOf<Action>> {
  return { action, implementationFor: async () => implementation };
}

/** For an action type whose payload decides whether it runs in a sandbox or is sent by the worker. */
export function defineChannelByPayload<Action extends Declaration>(
  action: Action,
  implementationFor: ChannelDefinition<PayloadOf<Action>>['implementationFor'],
): ChannelDefinition<PayloadOf<Action>> {
  return { action, implementationFor };
}
