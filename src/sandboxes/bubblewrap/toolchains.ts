import { execFile } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { isWithin, SYSTEM_FOLDERS, SYSTEM_PATH } from '../host-paths.js';

/** The parts of an installation that hold code. `etc` is left out: it may hold registry tokens. */
const INSTALLED_PARTS = ['bin', 'lib', 'lib64', 'libexec', 'include', 'share', 'pyvenv.cfg'];

/** Google Chrome's packages install here, and put only a link on PATH. */
const CHROME_FOLDER = '/opt/google/chrome';

interface Tool {
  /** Arguments that make the tool print its version. */
  version: string[];
  /** Arguments that make the tool print its real location, since PATH may hold a version manager's shim. */
  locate?: string[];
  /** Turns the lines that `locate` printed into paths of executables. */
  executables?(lines: string[]): string[];
  extraParts?: string[];
}

const plain: Tool = { version: ['--version'] };
const tools: Record<string, Tool> = {
  node: { ...plain, locate: ['-p', 'process.execPath'] },
  // A virtual environment also needs the Python that it was made from.
  python3: {
    ...plain,
    locate: ['-c', 'import sys; print(sys.executable); print(sys.base_prefix + "/bin/python3")'],
  },
  ruby: { ...plain, locate: ['-e', 'puts RbConfig.ruby'] },
  rustc: { ...plain, locate: ['--print', 'sysroot'], executables: ([root]) => [`${root}/bin/rustc`] },
  go: {
    version: ['version'],
    locate: ['env', 'GOROOT'],
    executables: ([root]) => [`${root}/bin/go`],
    extraParts: ['pkg', 'src', 'go.env', 'VERSION'],
  },
  java: { ...plain, extraParts: ['conf', 'release'] },
  git: plain,
  bun: plain,
  deno: plain,
  uv: plain,
  chromium: plain,
};

export interface Toolchains {
  /** Host paths outside the system folders that a sandbox sees, read-only and in place. */
  mounts: string[];
  path: string[];
  versions: Record<string, string>;
}

/** Finds the tools on PATH, wherever nvm, pyenv, rustup or the like have put them. */
export async function findToolchains(env: NodeJS.ProcessEnv = process.env): Promise<Toolchains> {
  const found = await Promise.all(Object.entries(tools).map(([name, tool]) => inspect(name, tool, env)));
  const present = found.filter((tool) => tool !== undefined);
  return {
    mounts: [...new Set(present.flatMap((tool) => tool.mounts)), ...[CHROME_FOLDER].filter(existsSync)],
    path: [
      ...new Set([
        ...present.map((tool) => tool.folder).filter((folder) => !SYSTEM_PATH.includes(folder)),
        ...SYSTEM_PATH,
      ]),
    ],
    versions: Object.fromEntries(present.map((tool) => [tool.name, tool.version])),
  };
}

async function inspect(
  name: string,
  tool: Tool,
  env: NodeJS.ProcessEnv,
): Promise<{ name: string; version: string; folder: string; mounts: string[] } | undefined> {
  const ask = async (program: string, args: string[]): Promise<string[]> => {
    const { stdout } = await promisify(execFile)(program, args, { env, cwd: '/', timeout: 20_000 });
    return stdout.trim().split('\n');
  };
  try {
    const onPath = await which(name, { path: env.PATH });
    const lines = tool.locate ? await ask(onPath, tool.locate) : [realpathSync(onPath)];
    const located = tool.executables?.(lines) ?? lines;
    const [executable = onPath] = located;
    // Skip a snap: its command is a link to snap itself, which cannot run in a sandbox.
    if (basename(executable) === 'snap') return undefined;
    const [version = ''] = await ask(executable, tool.version);
    const places = new Set(located.filter(existsSync).flatMap((path) => [path, realpathSync(path)]));
    return {
      name,
      version: /\d+(\.\d+)+/.exec(version)?.[0] ?? version,
      folder: dirname(executable),
      mounts: [...places].flatMap((path) => installationOf(path, tool, env.HOME ?? homedir())),
    };
  } catch {
    // The tool is not installed, or is a shim with no version installed. Either way the host cannot run it.
    return undefined;
  }
}

function installationOf(executable: string, { extraParts = [] }: Tool, home: string): string[] {
  if (SYSTEM_FOLDERS.some((folder) => isWithin(executable, folder))) return [];
  const prefix = dirname(dirname(executable));
  // Expose only the executable from ~/bin or ~/.local/bin, since the folders beside those hold the user's own files.
  const isOwnFolder =
    basename(dirname(executable)) === 'bin' && !isWithin(home, prefix) && basename(prefix) !== '.local';
  if (!isOwnFolder) return [executable];
  return [...INSTALLED_PARTS, ...extraParts].map((part) => join(prefix, part)).filter(existsSync);
}
