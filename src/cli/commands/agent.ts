import { writableRoot } from '../../client/adapters/local-folder/destination.js';
import type { WritClient } from '../../client/client.js';
import { type AgentPreset, allPresets } from '../../config/agents.js';
import { type Config, loadConfig } from '../../config/config.js';
import { locateHome } from '../../config/home.js';
import { WritError } from '../../shared/errors.js';
import { type JsonObject, ownValue } from '../../shared/json.js';
import {
  createEnvironment,
  destroyEnvironment,
  newEnvironmentId,
  reopenEnvironment,
  sandboxOptionsOf,
  timeLimitOf,
  writeSettings,
} from '../agent/environment.js';
import { agentTemplate } from '../agent/install.js';
import { ensureKeys } from '../agent/keys.js';
import { connect } from '../connect.js';
import { assertFolder } from '../copy/upload-folder.js';
import { submitInteractively } from '../interactive.js';
import { printLines, table } from '../print.js';
import { withProgress } from '../progress.js';
import { checkDraft } from '../request-file.js';
import { exitCodeOf, reportUnusualEnd, terminalSink } from '../run-output.js';
import { type SandboxOptions, sandboxFields, variablesOf } from '../sandbox-flags.js';
import { submitAndStream } from '../submit-and-wait.js';
import { terminalSize } from '../terminal.js';
import { usageError } from '../usage-error.js';
import { applyAndReport } from './apply.js';

interface AgentOptions extends SandboxOptions {
  name?: string;
  env?: string;
  keep?: boolean;
  apply?: boolean;
  update?: boolean;
}

/** Runs a coding agent's own CLI in an environment, on this terminal, and returns its exit code. */
export async function agent(name: string, words: string[], options: AgentOptions): Promise<number> {
  const config = loadConfig(locateHome());
  const preset = presetNamed(name, config);
  const id = options.env ?? options.name ?? newEnvironmentId(name);
  const request = agentRequest(id, preset, words, options);
  checkFlags(request, preset, options);

  const client = await connect(options, { startIfDown: true });
  await ensureKeys(client, config, preset.allow);
  if (options.env === undefined) {
    const template = await agentTemplate(client, name, preset, options);
    // A template that was built in an image brings that image.
    const image = template === options.template ? options.image : undefined;
    await createEnvironment(id, preset, { ...options, template, image });
  } else await reopenEnvironment(client, id);

  // A person may want to go on with the conversation. A script would only pile up idle sandboxes.
  const isKept = options.keep || options.env !== undefined || isOnTerminal();
  // People leave an agent by pressing Ctrl-C several times. One press too many must not hide where the work is.
  process.on('SIGINT', () => {});
  let exitCode: number;
  try {
    await writeSettings(client, id, preset);
    await printLines([`writ: ${name} runs in the environment ${id}`], 'stderr');
    if ((options.env ?? options.from ?? options.snapshot ?? options.template) === undefined)
      await printLines(['writ: none of your files are in it; --from DIR copies a folder in'], 'stderr');
    exitCode = await runAgent(client, request);
  } finally {
    if (!isKept) await destroyEnvironment(client, id);
  }
  if (options.apply && exitCode === 0) return applyAndReport(client, { environmentId: id }, options.from);
  await printNextSteps(name, id, { isKept, hasFolder: (options.from ?? options.env) !== undefined });
  return exitCode;
}

/** The agent gets a terminal only if the user has one on both sides, so that piped output stays plain. */
const isOnTerminal = (): boolean => process.stdin.isTTY && process.stdout.isTTY;

function printNextSteps(
  name: string,
  id: string,
  { isKept, hasFolder }: Record<'isKept' | 'hasFolder', boolean>,
): Promise<void> {
  const changes = [
    [`writ diff ${id}`, 'shows what changed'],
    [`writ apply ${id}`, 'merges that into your folder'],
  ];
  const again = [[`writ agent ${name} --env ${id}`, 'goes on from there']];
  const steps = table([...(hasFolder ? changes : []), ...(isKept ? again : [])]);
  return printLines([`writ: the workspace is kept as ${id}`, ...steps.map((step) => `  ${step}`)], 'stderr');
}

function presetNamed(name: string, { agents }: Config): AgentPreset {
  const presets = allPresets(agents);
  const preset = ownValue(presets, name);
  if (preset) return preset;
  throw new WritError(
    'not_found',
    `There is no agent "${name}". Use one of ${Object.keys(presets).join(', ')}, or add it under \`agents\` in writ.yaml.`,
  );
}

function agentRequest(id: string, preset: AgentPreset, words: string[], options: AgentOptions): JsonObject {
  const { stdin, stdout } = process;
  const colors = isOnTerminal() && stdout.getColorDepth() === 24 && { COLORTERM: 'truecolor' };
  return {
    actionType: 'shell',
    actionPayload: {
      argv: [...preset.command, ...words],
      env: { ...colors, ...preset.env, ...variablesOf(options) },
      tty: isOnTerminal() ? terminalSize() : false,
      // Keys typed while the output is piped are not meant for the agent.
      interactive: !stdin.isTTY || stdout.isTTY === true,
    },
    environment: { id },
    timeoutMs: timeLimitOf(options),
  };
}

/** Validates the flags before anything is started, installed or copied. */
function checkFlags(request: JsonObject, preset: AgentPreset, options: AgentOptions): void {
  const { env, keep, apply, tenant, timeout, variable, ...forNewEnvironment } = options;
  if (env !== undefined && Object.keys(forNewEnvironment).length > 0)
    throw usageError('--env takes an environment as it is, so drop the flags that describe a new one');
  if (apply && (options.from ?? env) === undefined) throw usageError('--apply needs --from or --env');
  checkDraft(request, options);
  const creation = { actionType: 'environment', actionPayload: { op: 'create' } };
  checkDraft({ ...creation, ...sandboxFields(sandboxOptionsOf(preset, options)) }, options);
  if (options.from !== undefined) assertFolder(options.from);
  if (options.from !== undefined && apply) writableRoot(options.from);
}

async function runAgent(client: WritClient, request: JsonObject): Promise<number> {
  const submit = (request.actionPayload as JsonObject).interactive ? submitInteractively : submitAndStream;
  const observation = await withProgress((progress) => submit(client, request, terminalSink(progress)));
  await reportUnusualEnd(observation);
  return exitCodeOf(observation);
}
