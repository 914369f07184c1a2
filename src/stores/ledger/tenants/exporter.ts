import type { ExportPart, Page } from '../../../shared/tenant-data.js';
import type { AuditLog } from '../../audit/audit-log.js';
import type { Approvals } from '../access/approvals.js';
import type { Database } from '../database/tables.js';
import { viewOfEnvironment } from '../environments/persistent-environment.js';
import type { Profiles } from '../environments/profiles.js';
import { type Templates, viewOfTemplate } from '../environments/templates.js';
import type { Volumes } from '../environments/volumes.js';
import { type RecordSources, recordOf } from '../operations/record.js';

/**
 * Kept small, because a record or an approval holds a request of up to 16 MiB, and a page must fit in one
 * string.
 */
const LARGE_PER_PAGE = 16;
const SMALL_PER_PAGE = 1000;

interface ExportSources extends RecordSources {
  audit: AuditLog;
  approvals: Approvals;
  templates: Templates;
  volumes: Volumes;
  profiles: Profiles;
}

/** Reads all of a tenant's data from the ledger, a page at a time, in the forms that the API uses elsewhere. */
export class Exporter {
  constructor(
    private readonly db: Database,
    private readonly sources: () => ExportSources,
  ) {}

  async page(tenant: string, part: Exclude<ExportPart, 'secrets'>, after = ''): Promise<Page<object>> {
    const { operations, audit, approvals, environments, templates, volumes, profiles, artifacts } =
      this.sources();
    const paged = async (
      table: 'operations' | 'approvals' | 'environments' | 'artifacts',
      read: (id: string) => Promise<object | undefined>,
    ): Promise<Page<object>> => {
      const column = (
        { operations: 'key', environments: 'key', approvals: 'approvalId', artifacts: 'uri' } as const
      )[table];
      const size = ['operations', 'approvals'].includes(table) ? LARGE_PER_PAGE : SMALL_PER_PAGE;
      const query = this.db.selectFrom(table).select(`${column} as id`).where('tenant', '=', tenant);
      const rows = await query.where(column, '>', after).orderBy(column).limit(size).execute();
      const items: object[] = [];
      for (const { id } of rows) {
        const item = await read(id);
        if (item) items.push(item);
      }
      return { items, next: rows.length === size ? rows.at(-1)?.id : undefined };
    };
    switch (part) {
      case 'operations':
        return paged('operations', async (key) => recordOf(this.sources(), await operations.get(key)));
      case 'receipts':
        return paged('operations', (key) => audit.receiptOf(key));
      case 'approvals':
        return paged('approvals', (id) => approvals.named(tenant, id));
      case 'environments':
        return paged('environments', async (key) => {
          const environment = await environments.get(key);
          return { ...viewOfEnvironment(environment), spec: environment.spec };
        });
      case 'artifacts':
        return paged('artifacts', async (uri) => {
          const artifact = await artifacts.find(tenant, uri);
          return artifact?.origin === 'memory' ? undefined : artifact;
        });
      case 'templates':
        return {
          items: (await templates.list(tenant)).map((template) => ({
            ...viewOfTemplate(template),
            env: template.env,
          })),
        };
      case 'profiles':
        return { items: await profiles.list(tenant) };
      case 'volumes':
        return { items: await volumes.list(tenant) };
    }
  }
}
