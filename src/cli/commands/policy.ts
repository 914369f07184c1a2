import { loadConfig } from '../../config/config.js';
import { locateHome } from '../../config/home.js';
import { type PolicyTestResult, testPolicy } from '../../workers/policy-test.js';
import type { CommonOptions } from '../connect.js';
import { printJson, printLines, wantsJson } from '../print.js';
import { readDocument, readText } from '../request-file.js';

export async function test(file: string, options: CommonOptions & { policy?: string[] }): Promise<number> {
  const config = loadConfig(locateHome());
  if (options.policy)
    config.policy.files = await Promise.all(
      options.policy.map(async (name) => ({ name, text: await readText(name) })),
    );
  const testReport = await testPolicy(config, await readDocument(file), file, options.tenant);
  await (wantsJson(options)
    ? printJson(testReport)
    : printLines([...testReport.results.flatMap(describe), `policy version ${testReport.version}`]));
  return testReport.results.some(({ passed }) => passed === false) ? 1 : 0;
}

function describe({ name, verdict, reasons, expect, passed }: PolicyTestResult): string[] {
  if (passed) return [`✓ ${name}: ${verdict}`];
  return [
    expect ? `✗ ${name}: ${verdict}, not ${expect}` : verdict,
    ...reasons.map((reason) => `    ${reason}`),
  ];
}
