import { html } from 'hono/html';
import type { Actor, Identity } from '../../shared/record.js';
import { type Html, line } from './text.js';

/** Names a request by what it does and where, such as "refund at payments". */
export function titleOf(action: string, targets: string[]): string {
  return targets.length > 0 ? `${action} at ${targets.join(', ')}` : action;
}

export const nameOf = ({ name, role }: Actor): string =>
  name ?? (role === 'owner' ? 'the owner' : `an unnamed ${role} token`);

/** The agent or service that asks, and the user that it acts for. */
export function askerView({ subject, onBehalfOf }: Omit<Identity, 'tenant'>): Html {
  return html`${line(subject, 60)}${onBehalfOf !== undefined && html` for ${line(onBehalfOf, 60)}`}`;
}
