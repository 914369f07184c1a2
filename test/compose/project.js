import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { builderObstacle, startBuilder } from '../support/images/builder.js';
import { standInImages } from '../support/images/stand-ins.js';
import { findServer, mustRun, ROOT, run, serverObstacle } from '../support/processes.js';
import { seaweedObstacle } from '../support/seaweed.js';
import { postgresObstacle } from '../support/targets/postgres.js';

export const composeObstacle = () =>
  builderObstacle() ??
  serverObstacle('docker-compose', 'docker-compose') ??
  postgresObstacle() ??
  seaweedObstacle();

/** The shell block of docs/compose.md that has this text. */
export function documented(text) {
  const blocks = readFileSync(join(ROOT, 'docs/compose.md'), 'utf8').match(/(?<=```sh\n)[^`]+/g);
  const block = blocks.find((commands) => commands.includes(text));
  if (!block) throw new Error(`docs/compose.md has no command with "${text}"`);
  return block;
}

/** A user's machine: a copy of this checkout, an engine that has the images to be pulled, and `writ` on PATH. */
export async function startProject() {
  const engine = await startBuilder(Object.values(await standInImages()));
  const [folder, bin, plugins] = ['writ', 'bin', '.docker/cli-plugins'].map((name) =>
    join(engine.folder, name),
  );
  const files = await mustRun(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: ROOT,
  });
  for (const path of files.split('\0').filter((name) => name && existsSync(join(ROOT, name))))
    cpSync(join(ROOT, path), join(folder, path), { recursive: true });
  for (const path of [bin, plugins]) mkdirSync(path, { recursive: true });
  symlinkSync(findServer('docker-compose', 'docker-compose'), join(plugins, 'docker-compose'));
  symlinkSync(join(ROOT, 'dist/cli/main.js'), join(bin, 'writ'));
  const env = { ...engine.env, PATH: [bin, engine.env.PATH].join(delimiter) };

  /** Runs a script in the copy and in the engine's network, where the published ports are. */
  const attempt = (script) =>
    run([...engine.inNetwork, 'sh', '-ec', script], { cwd: folder, env, timeout: 0 });
  return {
    folder,
    env,
    attempt,
    async sh(script) {
      const { code, stdout, stderr } = await attempt(script);
      if (code === 0) return stdout;
      const logs = await attempt('docker compose ps --all; docker compose logs --tail 20');
      throw new Error(
        `${script} exited ${code}:\n${stdout.slice(-4000)}${stderr.slice(-4000)}\n${logs.stdout}`,
      );
    },
    async stop() {
      await attempt('docker compose kill');
      await engine.stop();
    },
  };
}
