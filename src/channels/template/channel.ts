import { lockfilesOf } from '../../environments/manifest.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { rootsOf, takeSnapshot } from '../../environments/snapshot.js';
import { hasCode } from '../../shared/errors.js';
import { SANDBOX_HOME, WORKSPACE } from '../../shared/fields.js';
import { asJson, type JsonObject } from '../../shared/json.js';
import type { Manifest } from '../../shared/record.js';
import { viewOfTemplate } from '../../stores/ledger/environments/templates.js';
import type { SandboxContext } from '../channel.js';
import { processChannel } from '../common/process-channel.js';
import { defineChannel } from '../define-channel.js';
import { concludeCommand } from '../shell/channel.js';
import { type TemplatePayload, template } from './action.js';

/** Builds a template: runs the set-up commands once, then snapshots the workspace and the home folder. */
export const channel = defineChannel<typeof template, 'lifecycle'>(
  template,
  processChannel<TemplatePayload, SandboxContext<'lifecycle'>>({
    showsLiveOutput: true,

    plan: async ({ setup }) => ({
      program: {
        command: [...setup.map((step) => `(set -e; ${step}\n); s=$?; [ $s = 0 ] || exit $s`), ''].join('\n'),
      },
    }),

    async conclude(payload, process, context) {
      const outcome = await concludeCommand(`The set-up of ${payload.name}`, process, context);
      if (outcome.error) return outcome;
      try {
        const template = await register(payload, context);
        return {
          ...outcome,
          summary: `Built ${template.templateRef}`,
          result: { ...template, ...outcome.result },
        };
      } catch (error) {
        if (hasCode(error, 'snapshot_failed', 'name_taken', 'sandbox_lost'))
          return { ...outcome, error: error.failure };
        throw error;
      }
    },
  }),
);

async function register(
  { name, version }: TemplatePayload,
  { lifecycle, sandbox }: SandboxContext<'lifecycle'>,
): Promise<JsonObject> {
  const { operation, request, ledger } = lifecycle;
  const { tenant, key } = operation;
  const { env, imageRef } = request.environment;
  const snapshots = snapshotContextOf(lifecycle, tenant, sandbox, request.resourceBudget.diskMb);
  const built = (await ledger.operations.get(key)).manifest as Manifest;
  const manifest = { ...built, lockfiles: await lockfilesOf(snapshots.tools) };
  const { uri } = await takeSnapshot(
    snapshots,
    { roots: rootsOf([WORKSPACE, SANDBOX_HOME]), manifest },
    'template',
  );
  const template = await ledger.templates.add({
    tenant,
    name,
    version,
    env,
    manifest,
    operationKey: key,
    snapshot: uri,
    imageRef: imageRef && (manifest.image?.pinned ?? imageRef),
  });
  return asJson(viewOfTemplate(template));
}
