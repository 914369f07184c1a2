import { followOutput } from '../../client/follow-output.js';
import { noteApproval } from '../approval-notice.js';
import { type CommonOptions, connect } from '../connect.js';
import { draftOf } from '../operate.js';
import { printList, write } from '../print.js';
import type { SandboxOptions } from '../sandbox-flags.js';
import { cancellable } from './run.js';
import { conclude } from './wait.js';

export async function build(
  file: string | undefined,
  options: SandboxOptions & { name?: string; setup?: string[] },
): Promise<number> {
  const [, name = options.name, version] = /^(.*)@(\d+)$/.exec(options.name ?? '') ?? [];
  const actionPayload = { name, version: version ? Number(version) : undefined, setup: options.setup };
  const { client, draft } = await draftOf(file, options, { actionType: 'template', actionPayload });
  const request = client.complete(draft);
  const observation = await cancellable(client, request.operationId, async () => {
    const first = await client.submit(request, undefined, noteApproval);
    return first.status === 'rejected'
      ? first
      : followOutput(client, request.operationId, { write: (_, bytes) => write('stderr', bytes) });
  });
  return conclude(observation, options);
}

export async function ls(options: CommonOptions): Promise<undefined> {
  await printList(await (await connect(options)).listTemplates(), options, {
    TEMPLATE: (one) => one.templateRef,
    BUILT: (one) => one.createdAt,
    IMAGE: (one) => one.imageRef,
  });
}
