import { existsSync } from 'node:fs';
import { locateHome } from '../../config/home.js';
import type { Finding } from '../../local/doctor/diagnose.js';
import { diagnoseAsStack } from '../../local/doctor/diagnose-as-stack.js';
import { stackStatus, standaloneGateway } from '../../local/status.js';
import { type CommonOptions, connect } from '../connect.js';
import { diagnoseGateway } from '../diagnose-gateway.js';
import { printJson, printLines } from '../print.js';

const FORCE_EXIT_AFTER_MS = 1000;

const isBlocked = ({ problems }: Finding): boolean => problems.some(({ severity }) => severity === 'blocker');

export async function doctor({ json }: CommonOptions): Promise<number> {
  const home = locateHome();
  const url = process.env.WRIT_URL || (stackStatus(home) ? undefined : standaloneGateway(home)?.url);
  const isOnlyClient = url && !existsSync(home.config) && !existsSync(home.installation);
  const findings = [
    ...(isOnlyClient ? [] : await diagnoseAsStack(home)),
    ...(url ? await diagnoseGateway(url, await connect({})) : []),
  ];
  await (json ? printJson(findings) : printLines(findings.flatMap(describeFinding)));
  // Force the exit, since a pending request to a hung service would keep the process alive.
  setTimeout(() => process.exit(), FORCE_EXIT_AFTER_MS).unref();
  return findings.some(isBlocked) ? 1 : 0;
}

function describeFinding(finding: Finding): string[] {
  const { name, details, problems } = finding;
  return [
    `${isBlocked(finding) ? '✗' : problems.length > 0 ? '!' : '✓'} ${name}`,
    ...details.map((detail) => `    ${detail}`),
    ...problems.flatMap(({ message, remedy }) => [`    ${message}`, `    to fix: ${remedy}`]),
  ];
}
