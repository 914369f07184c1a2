import { randomUUID } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { oneLine } from '../../shared/text.js';

const MAX_LINE_CHARACTERS = 64 * 1024;

const replySchema = z.object({
  return: z.looseObject({ status: z.string().optional(), 'error-desc': z.string().optional() }).optional(),
  error: z.object({ desc: z.string() }).optional(),
});
type Result = NonNullable<z.output<typeof replySchema>['return']>;

/**
 * A client of the QEMU Machine Protocol. The channel stays open from one worker to the next, so it may hold
 * events and earlier replies. A command's reply is found by its random id.
 */
export class Qmp {
  private constructor(private readonly channel: Duplex) {}

  static async over(channel: Duplex): Promise<Qmp> {
    const qmp = new Qmp(channel);
    // Only the first client's negotiation succeeds.
    await qmp.#send('qmp_capabilities');
    return qmp;
  }

  async call(command: string, parameters?: object): Promise<Result> {
    const { return: result = {}, error } = await this.#send(command, parameters);
    if (error) throw new Error(`QEMU refused "${command}": ${oneLine(error.desc, 300)}`);
    return result;
  }

  async #send(execute: string, parameters?: object): Promise<z.output<typeof replySchema>> {
    const id = randomUUID();
    this.channel.write(`${JSON.stringify({ execute, arguments: parameters, id })}\n`);
    let unfinished = '';
    for await (const chunk of this.channel.iterator({ destroyOnReturn: false })) {
      const lines = (unfinished + chunk).split('\n');
      unfinished = String(lines.pop()).slice(-MAX_LINE_CHARACTERS);
      const reply = lines.find((line) => line.includes(id));
      if (reply) return replySchema.parse(JSON.parse(reply));
    }
    throw new Error('QEMU has exited');
  }
}
