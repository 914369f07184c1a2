import { closeSync } from 'node:fs';
import { type AgentSettings, type ToolEnd, type ToolRequest, UTILITIES } from '../protocol/messages.js';
import type { AgentStream } from '../protocol/stream.js';
import { makePipe, OutputReader, pipeReader, pipeWriter } from '../system/descriptors.js';
import { asUser, isRoot } from '../system/privileges.js';
import { OwnerAccess } from './owner-access.js';
import type { Tree, Trees } from './trees.js';

const KEPT_CHARACTERS = 4000;
/** Waits for descriptor 3 to close, which the agent does once the tree is marked. */
const WAIT_FOR_MARK = 'read -r _ <&3; exec 3<&-; umask 022; cd "$FOLDER" || exit';

/** Runs one of Writ's own scripts on a stream, and resolves when all its processes are gone. */
export async function runTool(
  trees: Trees,
  settings: AgentSettings,
  request: ToolRequest,
  stream: AgentStream,
): Promise<ToolEnd> {
  if (isRoot || !request.overridePermissions) return runScript(trees, settings, request, stream);
  const access = new OwnerAccess(settings.folders, request.job);
  try {
    await access.open();
    if (stream.destroyed) throw new Error('The worker has abandoned the tool');
    return await runScript(trees, settings, request, stream, access);
  } finally {
    access.close();
  }
}

async function runScript(
  trees: Trees,
  { uid, folders }: AgentSettings,
  { script, args, overridePermissions }: ToolRequest,
  stream: AgentStream,
  access?: OwnerAccess,
): Promise<ToolEnd> {
  const pipes = () => ({ stdin: makePipe(), stdout: makePipe(), stderr: makePipe(), gate: makePipe() });
  const { stdin, stdout, stderr, gate } = asUser(uid, pipes);
  const stdio = [stdin.read, stdout.write, stderr.write, gate.read];
  let tree: Tree;
  try {
    tree = trees.start({
      path: `${UTILITIES}/sh`,
      argv: ['sh', '-c', `${WAIT_FOR_MARK}; ${script}`, 'sh', ...args],
      env: [`PATH=${UTILITIES}`, `FOLDER=${folders[0]}`],
      stdio,
      uid: overridePermissions ? undefined : uid,
    });
  } catch (error) {
    for (const fd of [stdin.write, stdout.read, stderr.read]) closeSync(fd);
    throw error;
  } finally {
    for (const fd of [...stdio, gate.write]) closeSync(fd);
  }

  let errorText = '';
  const errors = new OutputReader(stderr.read, false, (chunk) => {
    errorText = (errorText + chunk).slice(0, KEPT_CHARACTERS);
  });
  const [inputFilter, outputFilter] = [access?.inputFilter(), access?.outputFilter()];
  const source = inputFilter ? stream.pipe(inputFilter) : stream;
  // A tool may stop reading early. The rest of its input is then dropped.
  const input = pipeWriter(stdin.write).once('close', () => source.unpipe(input).resume());
  const output = pipeReader(stdout.read);
  const printed = outputFilter ? output.pipe(outputFilter) : output;
  source.pipe(input);
  printed.pipe(stream, { end: false });
  const [isRead, isAbandoned] = [printed, stream].map(
    (one) => new Promise((resolve) => one.once('close', resolve)),
  );

  await Promise.race([tree.exited, isAbandoned]);
  await trees.end(tree);
  errors.close();
  await Promise.race([isRead, isAbandoned]);
  input.destroy();
  output.destroy();
  return { exitCode: await tree.exited, errorText };
}
