import { rmSync } from 'node:fs';
import { temporaryFolder } from '../test/support/processes.js';
import { change, shell, succeeds } from '../test/support/stack.js';
import { largeRepository } from './large-repository.js';
import { byTurns, median, ratio, timed, timeOf } from './measure.js';

const commands = {
  'loading 1,000 modules': `node -e "for (const path of process.argv.slice(1)) import(require('path').resolve(path))" node_modules/package-[0-4]/*/*.js`,
  'git status': 'git status --short',
  'reading all 40,000 files': 'grep -rlF missing src node_modules | wc -l',
};

/** What `--verify COMMAND` adds to an operation, against 1.5 times the command's own time plus an empty operation. */
export async function verify({ onBubblewrap: stack }) {
  const folder = largeRepository(temporaryFolder('large'));
  const id = 'verified';
  const inEnvironment = (command, more) => shell(command, { environment: { id }, ...more });
  async function timeOfVerifying(command) {
    let observation;
    const request = inEnvironment('true', { expectedEvidence: [succeeds(command, { home: 'copy' })] });
    const tookMs = await timed(async () => {
      observation = await stack.execute(request);
    });
    if (observation.status !== 'verified') throw new Error(JSON.stringify(observation));
    await stack.released(observation.operationId);
    return tookMs;
  }

  try {
    const created = await stack.cli(['env', 'create', '--name', id, '--from', folder, '--all']);
    if (created.code !== 0) throw new Error(created.stderr);
    await timeOf(
      stack,
      inEnvironment(`echo '{"type":"module"}' | tee node_modules/package-{0..4}/package.json`),
    );
    const lines = [];
    for (const [name, command] of Object.entries(commands)) {
      const figures = await byTurns(
        {
          empty: () => timeOf(stack, inEnvironment('true')),
          alone: () => timeOf(stack, inEnvironment(command)),
          verified: () => timeOfVerifying(command),
        },
        { rounds: 9, warmUps: 2 },
      );
      const [empty, alone, verified] = [figures.empty, figures.alone, figures.verified].map(median);
      const allowed = 1.5 * (alone - empty) + empty;
      lines.push(ratio(`What --verify adds: ${name}`, verified - empty, allowed, 'ms', { atMost: 1 }));
    }
    return lines;
  } finally {
    await stack.execute(change(id, 'destroy', {}, { discard: true }));
    rmSync(folder, { recursive: true, force: true });
  }
}
