import type { ExecutionRequest } from '../request/request.js';
import { beginningOf } from '../sandboxes/output/output.js';
import { limitsWithin } from '../sandboxes/process-spec.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { printedBy, type ToolRunner } from '../sandboxes/tool-run.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { asJson } from '../shared/json.js';
import type { Manifest } from '../shared/record.js';

const LOCKFILES = [
  'package-lock.json',
  'npm-shrinkwrap.json',
  'pnpm-lock.yaml',
  'yarn.lock',
  'bun.lock',
  'deno.lock',
  'uv.lock',
  'poetry.lock',
  'Pipfile.lock',
  'requirements.txt',
  'Cargo.lock',
  'go.sum',
  'Gemfile.lock',
  'composer.lock',
];

const VERSIONS = `for tool in node python3 ruby rustc java git bun deno uv chromium; do
  command -v $tool >/dev/null && echo "$tool $($tool --version 2>&1)"
done; command -v go >/dev/null && go version`;
const VERSIONS_WITHIN_MS = 20_000;

/** Tool versions by image digest. They are cached because reading them starts a container. */
const toolsOfImages = new Map<string, Manifest['tools']>();

/** Returns the versions of the tools in a sandbox. Call this before any workload has run there. */
export async function toolVersionsOf(
  { provider, id }: Sandbox,
  { tools, image }: Manifest,
): Promise<Manifest['tools']> {
  if (!image) return tools;
  if (toolsOfImages.has(image.digest)) return toolsOfImages.get(image.digest);
  // Add the time to the name: a provider never starts the same process name twice, even in a recreated
  // sandbox.
  const name = `versions-${Date.now()}`;
  const program = { utility: `PATH=$writ_path\n${VERSIONS}`, args: [] };
  await provider.start(id, name, { program, timeoutMs: VERSIONS_WITHIN_MS });
  const attached = await provider.attach(id, name);
  const end = await attached?.ended();
  if (!attached || end?.kind !== 'exited' || end.stoppedFor) return undefined;
  const printed = (await beginningOf(attached.output('stdout'))).slice(0, 10_000);
  const found = printed.matchAll(
    /^(node|python3|ruby|rustc|java|git|bun|deno|uv|chromium|go) \D*(\d+(?:\.\d+)+)/gm,
  );
  toolsOfImages.set(
    image.digest,
    Object.fromEntries(Array.from(found, ([, tool, version]) => [tool, version])),
  );
  await provider.forget(id, name);
  return toolsOfImages.get(image.digest);
}

/** Returns the SHA-256 of each package manager's lock file in the workspace. */
export async function lockfilesOf(tools: ToolRunner): Promise<Manifest['lockfiles']> {
  const script = 'for name do [ ! -f "$name" ] || timeout 10 sha256sum "$name"; done; exit 0';
  const { stdout, finished } = await tools({ script, args: LOCKFILES, overridePermissions: true });
  const found = Array.from(
    String(await printedBy(stdout)).matchAll(/^([0-9a-f]{64}) +(\S+)$/gm),
    ([, hash, name]) => [name, hash],
  );
  await finished;
  return found.length > 0 ? Object.fromEntries(found) : undefined;
}

/**
 * The manifest that is recorded for one operation. It describes the sandbox, and adds the request's variable
 * names, network mode and any lower limits.
 */
export function manifestFor(
  manifest: Manifest,
  { environment, resourceBudget, actionPayload }: ExecutionRequest,
): Manifest {
  const variables = Object.keys({
    ...environment.env,
    ...('env' in actionPayload && actionPayload.env),
  }).sort();
  return {
    ...manifest,
    template: environment.templateRef,
    variables,
    network: environment.network.mode,
    networkPolicy: fingerprintOf(asJson(environment.network)).slice(0, 16),
    limits: limitsWithin(manifest, resourceBudget),
  };
}
