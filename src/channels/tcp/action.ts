import { z } from 'zod';
import { port } from '../../shared/fields.js';
import { defineAction } from '../define-action.js';

const payload = z.strictObject({ port });

export type TcpPayload = z.output<typeof payload>;

/** Whether a port of the sandbox's own loopback takes a connection. */
export const tcp = defineAction({
  payload,
  needs: () => ({ sandbox: 'read', scopes: ['sandbox:read'] }),
  fill: () => ({}),
});
