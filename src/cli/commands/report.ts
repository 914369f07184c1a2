import { writeFile } from 'node:fs/promises';
import { messageOf, WritError } from '../../shared/errors.js';
import { type CommonOptions, connect } from '../connect.js';
import { parseTime } from '../parse-time.js';
import { printJson, printLines, write } from '../print.js';
import { pageOf } from '../report/page.js';

interface ReportOptions extends CommonOptions {
  out?: string;
  since: string;
  until?: string;
  risk?: string;
  allTenants?: boolean;
}

export async function report(given: string | undefined, options: ReportOptions): Promise<void> {
  const { since, until, risk, allTenants = false, json } = options;
  const window = {
    since: parseTime(since, '--since'),
    until: until && parseTime(until, '--until'),
    risk,
    allTenants: String(allTenants),
  };
  const figures = await (await connect(options)).admin.report(window);
  if (json) return printJson(figures);
  const file = given ?? options.out ?? 'writ-report.html';
  const page = String(await pageOf(figures));
  if (file === '-') return write('stdout', page);
  await writeFile(file, page).catch((cause) => {
    throw new WritError(
      'invalid_request',
      `${file} cannot be written (${messageOf(cause)}). Check the path.`,
    );
  });
  await printLines([file]);
}
