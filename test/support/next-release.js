import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './processes.js';

export const NEXT_FORMAT = '9999-next-release';

/**
 * Writes to `folder` the built files of a release that does not exist yet. With `migration`, its ledger has a newer
 * format. With `workflows`, it cannot replay this release's `execution` workflows, nor this release its own.
 */
export function writeNextRelease(folder, { migration = false, workflows = false }) {
  for (const name of ['dist', 'package.json'])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  if (migration) {
    const file = join(folder, 'dist/stores/ledger/database/migrations.js');
    const up = `({ schema }) => schema.alterTable('operations').addColumn('next', 'text').execute()`;
    const [before, after] = readFileSync(file, 'utf8').split(/^(?=(?:export )?const LEDGER_FORMAT =)/m);
    writeFileSync(file, `${before}migrations['${NEXT_FORMAT}'] = { up: ${up} };\n${after}`);
  }
  if (workflows) {
    // A timer before the first step is a command that the other release's histories lack.
    const wrapper = `{
      const { importWorkflows } = __webpack_exports__;
      const execution = async (...args) => {
        await new Promise((resolve) => setTimeout(resolve, 1));
        return importWorkflows().execution(...args);
      };
      __webpack_exports__.importWorkflows = () => ({ ...importWorkflows(), execution });
    }`;
    const file = join(folder, 'dist/workflow-bundle.js');
    const code = readFileSync(file, 'utf8');
    writeFileSync(
      file,
      code.replace(/^__TEMPORAL__ = /m, (line) => `${wrapper}\n${line}`),
    );
  }
}
