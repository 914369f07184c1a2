import { type CommonOptions, connect } from '../connect.js';
import { parseTime } from '../parse-time.js';
import { printList } from '../print.js';

interface ListOptions extends CommonOptions {
  status?: string;
  target?: string;
  since?: string;
  limit: string;
}

export async function ls(options: ListOptions): Promise<void> {
  const { status, target, since, limit } = options;
  const filter = { status, target, limit, since: since && parseTime(since, '--since') };
  const operations = await (await connect(options)).list(filter);
  await printList(operations, options, {
    OPERATION: (one) => one.operationId,
    STATUS: (one) => one.status,
    CREATED: (one) => one.createdAt,
    SUMMARY: (one) => one.summary,
  });
}
