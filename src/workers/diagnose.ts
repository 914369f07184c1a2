import which from 'which';
import { installLine } from '../activities/sandboxes/install-hint.js';
import { blocker, type Problem } from '../activities/sandboxes/provider.js';
import type { SandboxHost } from '../activities/sandboxes/sandbox-host.js';
import { CHROMIUM_NAMES } from '../shared/defaults.js';
import { messageOf } from '../shared/errors.js';
import { type Config, loadConfig } from './config.js';
import { stackStatus } from './embedded/status.js';
import { findTemporal } from './embedded/temporal-program.js';
import { ensureHome, type Home } from './home.js';
import { createSandboxHost } from './sandbox-host.js';

export interface Finding {
  name: string;
  details: string[];
  problems: Problem[];
}

/** Looks at all that Writ needs on this machine. It changes nothing but to create the home. */
export async function diagnose(home: Home): Promise<Finding[]> {
  let config: Config;
  try {
    ensureHome(home);
    config = loadConfig(home);
    if (config.policy.files.length > 0) (await import('./policy-trial.js')).loadPolicy(config);
  } catch (error) {
    return [
      {
        name: 'configuration',
        details: [],
        problems: [blocker(messageOf(error), 'Correct it, then run `writ up`')],
      },
    ];
  }
  const host = createSandboxHost(home, config, 'doctor');
  return [
    { name: 'home', details: [home.root], problems: diskProblems(host) },
    temporalFinding(config),
    ...(await providerFindings(host)),
    screenFinding('browser', {
      chromium: config.browser.program ? [config.browser.program] : CHROMIUM_NAMES,
    }),
    screenFinding('desktop', { xvfb: ['Xvfb'], xdotool: ['xdotool'] }),
    { name: 'stack', details: [stackStatus(home)?.url ?? 'not running; `writ up` starts it'], problems: [] },
  ];
}

function diskProblems(host: SandboxHost): Problem[] {
  try {
    host.assertRoom();
    return [];
  } catch (error) {
    return [blocker(messageOf(error), 'Free disk space, or lower sandbox.reserveDiskMb in writ.yaml')];
  }
}

function temporalFinding({ temporal }: Config): Finding {
  const program = temporal.address ? `${temporal.address}, not tried` : findTemporal();
  const missing = blocker('the Temporal server is not installed', 'writ up');
  return { name: 'temporal', details: program ? [program] : [], problems: program ? [] : [missing] };
}

/** Only its own kind of action needs it, and on Docker the image brings it. */
function screenFinding(name: string, programsByPackage: Record<string, string[]>): Finding {
  const finding: Finding = { name, details: [], problems: [] };
  for (const [systemPackage, names] of Object.entries(programsByPackage)) {
    const path = names.map((one) => which.sync(one, { nothrow: true })).find(Boolean);
    const message = `${names[0]} is not installed, and ${name} actions on bubblewrap need it`;
    if (path) finding.details.push(path);
    else finding.problems.push({ severity: 'warning', message, remedy: installLine([systemPackage]) });
  }
  return finding;
}

async function providerFindings(host: SandboxHost): Promise<Finding[]> {
  const diagnoses = await Promise.all(
    host.settings.preference.map(async (name) => ({
      name,
      ...(await (await host.provider(name)).diagnose()),
    })),
  );
  // One provider is enough.
  const oneWorks = diagnoses.some(({ isolation }) => isolation);
  return diagnoses.map(({ name, details, problems }) => ({
    name,
    details,
    problems: problems.map((problem) => (oneWorks ? { ...problem, severity: 'warning' } : problem)),
  }));
}
