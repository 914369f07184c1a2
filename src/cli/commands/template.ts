import { type CommonOptions, connect } from '../connect.js';
import { startingBaseline } from '../copy/baseline.js';
import { printList, write } from '../print.js';
import { prepareSandboxRequest } from '../sandbox-draft.js';
import type { SandboxOptions } from '../sandbox-flags.js';
import { printOutcome, submitAndStream } from '../submit-and-wait.js';

export async function build(
  file: string | undefined,
  options: SandboxOptions & { name?: string; setup?: string[] },
): Promise<number> {
  const [, name = options.name, version] = /^(.*)@(\d+)$/.exec(options.name ?? '') ?? [];
  const actionPayload = { name, version: version ? Number(version) : undefined, setup: options.setup };
  const { client, draft, sent } = await prepareSandboxRequest(file, options, {
    actionType: 'template',
    actionPayload,
  });
  const observation = await submitAndStream(client, draft, { write: (_, bytes) => write('stderr', bytes) });
  const { snapshot } = observation.result ?? {};
  if (typeof snapshot === 'string')
    await (await startingBaseline(client, observation.operationId, sent)).save(snapshot);
  return printOutcome(observation, options);
}

export async function ls(options: CommonOptions): Promise<void> {
  await printList(await (await connect(options)).listTemplates(), options, {
    TEMPLATE: (one) => one.templateRef,
    BUILT: (one) => one.createdAt,
    IMAGE: (one) => one.imageRef,
  });
}
