import { gunzipSync } from 'node:zlib';
import semver from 'semver';
import { isObject, type Json, type JsonObject } from '../../shared/json.js';
import { limits, MiB } from '../../shared/limits.js';

/** The source of a regular expression for a package's name. */
export const PACKAGE_NAME = '(?:@[\\w~][\\w.~-]{0,213}/)?[\\w~][\\w.~-]{0,213}';
/** The source of a regular expression for a registry's audit paths. pnpm 9 and Yarn 3 use the two older paths. */
export const AUDIT_PATH = '-/npm/v1/security/(?:advisories/bulk|audits|audits/quick)';
export const MAX_AUDIT_BYTES = 4 * MiB;

const NAME = new RegExp(`^${PACKAGE_NAME}$`);

/** An audit request, reduced to package names and versions. */
export interface Audit {
  names: string[];
  body: JsonObject;
}

/** Reads the body of an audit request to `url`. Returns undefined if the body is not one. */
export function auditIn(bytes: Buffer, url: URL, encoding: string | undefined): Audit | undefined {
  try {
    const plain = encoding === 'gzip' ? gunzipSync(bytes, { maxOutputLength: MAX_AUDIT_BYTES }) : bytes;
    const given: Json = JSON.parse(plain.toString());
    if (!isObject(given)) return undefined;
    return url.pathname.endsWith('/bulk') ? bulkAudit(given) : treeAudit(given);
  } catch {
    return undefined;
  }
}

const isVersion = (value: Json | undefined): value is string =>
  typeof value === 'string' && semver.valid(value, { loose: true }) !== null;

/** `{ NAME: [VERSION] }`. An entry that no registry could hold, such as a git dependency, is left out. */
function bulkAudit(given: JsonObject): Audit | undefined {
  const body: JsonObject = Object.create(null);
  for (const [name, versions] of Object.entries(given)) {
    if (!Array.isArray(versions)) return undefined;
    if (NAME.test(name)) body[name] = versions.filter(isVersion);
  }
  return { names: Object.keys(body), body };
}

/** A tree like that of a version 1 lock file. */
function treeAudit(given: JsonObject): Audit | undefined {
  const names = new Set<string>();
  // pnpm names the project's own packages by their folders, such as "." and "packages__app".
  const entriesOf = (value: Json | undefined): [string, Json | undefined][] =>
    isObject(value) ? Object.entries(value).filter(([name]) => name === '.' || NAME.test(name)) : [];
  const reduce = ({ version, dev, requires, dependencies }: JsonObject, depth: number): JsonObject => {
    if (depth > limits.nestingDepth) throw new Error('The tree is too deep');
    const required = entriesOf(requires).map(([name, range]): [string, string] => [
      name,
      (typeof range === 'string' && range.length <= 256 && semver.validRange(range)) || '*',
    ]);
    const children = entriesOf(dependencies).flatMap(([name, child]): [string, JsonObject][] =>
      isObject(child) ? [[name, reduce(child, depth + 1)]] : [],
    );
    for (const [name] of [...required, ...children]) if (name !== '.') names.add(name);
    return {
      version: isVersion(version) ? version : '0.0.0',
      dev: dev === true,
      requires: Object.fromEntries(required),
      dependencies: Object.fromEntries(children),
    };
  };
  if (!isObject(given.dependencies)) return undefined;
  const body = { name: 'project', ...reduce(given, 0) };
  return { names: [...names], body };
}
