import which from 'which';
import { type Config, loadConfig } from '../../config/config.js';
import { ensureHome, type Home } from '../../config/home.js';
import { blocker, type Problem } from '../../sandboxes/diagnosis.js';
import { installLine } from '../../sandboxes/install-hint.js';
import { listImages } from '../../sandboxes/microvm/images/store.js';
import type { SandboxHost } from '../../sandboxes/sandbox-host.js';
import { messageOf } from '../../shared/errors.js';
import { createSandboxHost } from '../../workers/sandbox-host.js';
import { wasEverLocked } from '../lock.js';
import { networkNamespaceObstacle } from '../network-namespace.js';
import { readPlan } from '../plan.js';
import { exposureWarning } from '../status.js';
import { findTemporal } from '../temporal-program.js';
import { diagnoseBrowser } from './diagnose-browser.js';
import {
  artifactsFinding,
  externalTemporalFinding,
  ledgerFinding,
  stackFinding,
} from './diagnose-services.js';
import type { Finding } from './finding.js';

export type { Finding };

/**
 * Checks everything that Writ needs on this machine. It creates nothing but the home and the artifact folder.
 */
export async function diagnose(home: Home): Promise<Finding[]> {
  let config: Config;
  try {
    ensureHome(home);
    config = loadConfig(home);
    if (config.policy.files.length > 0) (await import('../../workers/load-policy.js')).loadPolicy(config);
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
  const { address } = config.temporal;
  const [stack, ...services] = await Promise.all([
    stackFinding(home),
    ledgerFinding(home, config),
    artifactsFinding(home, config),
    address ? externalTemporalFinding(address, config) : localTemporalFinding(),
  ]);
  // The locks show which roles use this home. A gateway or a control worker needs no sandbox provider.
  const isHost =
    wasEverLocked(home, 'worker') || !['gateway', 'control'].some((role) => wasEverLocked(home, role));
  const isStandalone = address && config.ledger.postgres && !readPlan(home);
  return [
    { name: 'home', details: [home.root], problems: diskProblems(host) },
    ...services,
    ...(isHost ? await sandboxFindings(host, config) : []),
    ...(isStandalone ? [] : [stack]),
  ];
}

async function sandboxFindings(host: SandboxHost, { sandbox, browser }: Config): Promise<Finding[]> {
  const providers = await providerFindings(host, sandbox);
  // With any other provider, the sandbox's image supplies the programs.
  if (!['auto', 'bubblewrap'].includes(sandbox.provider)) return providers;
  return [
    ...providers,
    { name: 'browser', ...(await diagnoseBrowser(browser.program)) },
    optionalProgramsFinding('desktop', { xvfb: ['Xvfb'], xdotool: ['xdotool'] }),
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

async function localTemporalFinding(): Promise<Finding> {
  const program = findTemporal();
  const problems = program ? [] : [blocker('the Temporal server is not installed', 'writ up')];
  const obstacle = await networkNamespaceObstacle();
  if (obstacle) {
    const remedy =
      'On a shared machine, use Linux with bubblewrap, or an external Temporal with TLS (temporal.address)';
    problems.push({ severity: 'warning', message: exposureWarning(obstacle), remedy });
  }
  return { name: 'temporal', details: program ? [program] : [], problems };
}

/**
 * Checks for programs that only one action type needs. A missing one is a warning, since a Docker image can
 * supply it.
 */
function optionalProgramsFinding(name: string, programsByPackage: Record<string, string[]>): Finding {
  const finding: Finding = { name, details: [], problems: [] };
  for (const [systemPackage, names] of Object.entries(programsByPackage)) {
    const path = names.map((one) => which.sync(one, { nothrow: true })).find(Boolean);
    const message = `${names[0]} is not installed, and ${name} actions on bubblewrap need it`;
    if (path) finding.details.push(path);
    else finding.problems.push({ severity: 'warning', message, remedy: installLine([systemPackage]) });
  }
  return finding;
}

async function providerFindings(
  host: SandboxHost,
  { provider, microvm }: Config['sandbox'],
): Promise<Finding[]> {
  const images = listImages(microvm.folder).flatMap(({ names, os, kernelVersion }) =>
    names.map((name) => `image ${name}: ${os}, Linux ${kernelVersion}`),
  );
  // Someone who has neither chosen microVMs nor built an image has no use for a list of what they need.
  const isWanted = (name: string): boolean => name !== 'microvm' || provider === name || images.length > 0;
  const diagnoses = await Promise.all(
    host.settings.preference.filter(isWanted).map(async (name) => ({
      name,
      ...(await (await host.provider(name)).diagnoseFully()),
    })),
  );
  // One working provider is enough, so the problems of the others become warnings.
  const oneWorks = diagnoses.some(({ isolation }) => isolation);
  return diagnoses.map(({ name, details, problems }) => ({
    name,
    details: name === 'microvm' ? [...details, ...images] : details,
    problems: problems.map((problem) => (oneWorks ? { ...problem, severity: 'warning' } : problem)),
  }));
}
