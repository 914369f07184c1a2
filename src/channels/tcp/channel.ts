import type { Sandbox } from '../../sandboxes/provider.js';
import { hasErrno } from '../../shared/errors.js';
import { defineChannel } from '../define-channel.js';
import { tcp } from './action.js';

export const channel = defineChannel(tcp, {
  async perform({ port }, { sandbox }) {
    const open = await isOpen(sandbox, port);
    return {
      effect: 'none',
      summary: `Port ${port} is ${open ? 'open' : 'closed'}`,
      ranToEnd: true,
      result: { open },
    };
  },
});

async function isOpen({ provider, id }: Sandbox, port: number): Promise<boolean> {
  try {
    (await provider.dial(id, port)).destroy();
    return true;
  } catch (error) {
    if (hasErrno(error, 'ECONNREFUSED')) return false;
    throw error;
  }
}
