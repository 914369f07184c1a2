import type { Selectable } from 'kysely';
import type { TemplateView } from '../../../request/persistent-environment.js';
import { WritError } from '../../../shared/errors.js';
import { underLock } from '../database/locks.js';
import { rowCodec } from '../database/rows.js';
import { type Database, now, type Tables } from '../database/tables.js';

export interface Template extends Omit<TemplateView, 'templateRef'> {
  tenant: string;
  name: string;
  version: number;
  /** The operation that built the template. */
  operationKey: string;
  env: Record<string, string>;
}

const { fromRow, toColumns } = rowCodec<Selectable<Tables['templates']>, Template>(['env', 'manifest']);

export const referenceOf = ({ name, version }: Pick<Template, 'name' | 'version'>): string =>
  `${name}@${version}`;

export function viewOfTemplate(template: Template): TemplateView {
  const { snapshot, imageRef, manifest, createdAt } = template;
  return { templateRef: referenceOf(template), snapshot, imageRef, manifest, createdAt };
}

export function versionTaken(template: Pick<Template, 'name' | 'version'>): WritError {
  return new WritError(
    'name_taken',
    `Template ${referenceOf(template)} exists, and never changes. Leave out the version to get the next.`,
  );
}

/** Each tenant's templates. A version is written once. */
export class Templates {
  constructor(private readonly db: Database) {}

  /** Adds a template, by default under the next version. A retry by the same operation adds nothing. */
  add({
    version: wanted,
    ...given
  }: Omit<Template, 'version' | 'createdAt'> & { version?: number }): Promise<Template> {
    const { tenant, name, operationKey } = given;
    return underLock(this.db, 'contents', async (db) => {
      const versions = db
        .selectFrom('templates')
        .selectAll()
        .where((row) => row.and({ tenant, name }))
        .orderBy('version', 'desc');
      const own = await versions.where('operationKey', '=', operationKey).executeTakeFirst();
      if (own) return fromRow(own);
      const version = wanted ?? ((await versions.limit(1).executeTakeFirst())?.version ?? 0) + 1;
      if (await versions.where('version', '=', version).executeTakeFirst())
        throw versionTaken({ name, version });
      const template = { ...given, version, createdAt: now() };
      await db
        .insertInto('templates')
        .values(toColumns(template) as Tables['templates'])
        .execute();
      return template;
    });
  }

  /** `reference` is `name@version`, or only `name` for the highest version. */
  async find(tenant: string, reference: string): Promise<Template | undefined> {
    const [name = '', version] = reference.split('@');
    const row = await this.db
      .selectFrom('templates')
      .selectAll()
      .where((row) => row.and({ tenant, name, ...(version && { version: Number(version) }) }))
      .orderBy('version', 'desc')
      .limit(1)
      .executeTakeFirst();
    return row && fromRow(row);
  }

  /** Like `find`, but throws `not_found`. */
  async named(tenant: string, reference: string): Promise<Template> {
    const found = await this.find(tenant, reference);
    if (found) return found;
    throw new WritError(
      'not_found',
      `Tenant ${tenant} has no template ${reference}. \`writ template ls\` lists them.`,
    );
  }

  /** The hashes of every template's snapshot, except for tenants that are being purged. */
  async contentHashes(): Promise<string[]> {
    const rows = await this.db
      .selectFrom('templates')
      .innerJoin('artifacts', 'artifacts.uri', 'templates.snapshot')
      .select('sha256')
      .where(
        'templates.tenant',
        'not in',
        this.db.selectFrom('purges').select('tenant').where('list', 'is', null),
      )
      .execute();
    return rows.map(({ sha256 }) => sha256);
  }

  async list(tenant: string): Promise<Template[]> {
    const query = this.db.selectFrom('templates').selectAll().where('tenant', '=', tenant);
    return (await query.orderBy('name').orderBy('version').execute()).map(fromRow);
  }
}
