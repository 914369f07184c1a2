import { findFlaw, isLargerThan, isObject, type Json, type JsonObject } from '../../shared/json.js';
import { KiB } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { type Document, listOf, type Node, nodeOf } from './document.js';
import { isPattern, plainKeywordsOf } from './keywords.js';

/** One argument of a tool, with its schema as the document wrote it. */
export interface Argument {
  name: string;
  schema: unknown;
  required: boolean;
  description?: string;
}

const MAX_SCHEMA_BYTES = 512 * KiB;
const MAX_SUBSCHEMAS = 20_000;
/** A subschema below this depth moves to `$defs`, which keeps the whole within `limits.nestingDepth`. */
const MAX_INLINE_DEPTH = 12;
/** A shared subschema up to this size is repeated, because a model reads that better than a reference. */
const REPEATED = { values: 24, characters: 400 };

const tooLarge = (): Error =>
  new Error(`the schema of its arguments is larger than ${formatBytes(MAX_SCHEMA_BYTES)}`);

/**
 * A self-contained JSON Schema 2020-12 for the arguments. A subschema that is used twice, through a reference
 * or a YAML alias, is written once under `$defs`, so recursion ends and the size stays linear.
 */
export function inputSchemaOf(document: Document, args: Argument[]): JsonObject {
  const { uses, names } = survey(document, args);
  const loops = loopsAmong(document, uses.keys());
  const defined = new Map<Node, string>();

  const inline = (source: Node, depth: number): JsonObject =>
    convert(document, source, (part) =>
      loops.get(source)?.includes(part as Node) ? {} : write(part, depth + 1),
    );
  const write = (source: unknown, depth: number): JsonObject => {
    if (!isObject(source)) return source === false ? { not: {} } : {};
    const isShared = (uses.get(source) ?? 0) > 1 && !isSmallLeaf(source);
    if (!isShared && depth <= MAX_INLINE_DEPTH) return inline(source, depth);
    if (!defined.has(source)) defined.set(source, unusedName(names.get(source), defined));
    return { $ref: `#/$defs/${defined.get(source)}` };
  };

  const properties = args.map(({ name, schema, description }) => [
    name,
    { ...write(schema, 0), ...(description && { description }) },
  ]);
  const definitions: [string, Json][] = [];
  // Writing one definition may add others, which this loop then reaches too.
  for (const [source, name] of defined) definitions.push([name, inline(source, 0)]);

  const required = args.filter((argument) => argument.required).map(({ name }) => name);
  const text = JSON.stringify({
    type: 'object',
    properties: Object.fromEntries(properties),
    required: required.length > 0 ? required : undefined,
    additionalProperties: false,
    $defs: definitions.length > 0 ? Object.fromEntries(definitions) : undefined,
  });
  if (Buffer.byteLength(text) > MAX_SCHEMA_BYTES) throw tooLarge();
  const schema = JSON.parse(text);
  const flaw = findFlaw(schema);
  if (flaw) throw new Error(`${flaw.path.join('.').toWellFormed()} ${flaw.message}`);
  return schema;
}

/** Counts the uses of each subschema that the arguments reach, and notes the names that references give. */
function survey(
  document: Document,
  args: Argument[],
): { uses: Map<Node, number>; names: Map<unknown, string> } {
  const uses = new Map<Node, number>();
  const names = new Map<unknown, string>();
  const count = (source: unknown): JsonObject => {
    if (isObject(source)) uses.set(source, (uses.get(source) ?? 0) + 1);
    if (uses.size > MAX_SUBSCHEMAS) throw tooLarge();
    return {};
  };
  for (const { schema } of args) count(schema);
  for (const source of uses.keys()) {
    convert(document, source, count);
    if (source.$ref === undefined) continue;
    // Throws for references that lead only to each other.
    document.resolved(source);
    names.set(document.targetOf(source), String(source.$ref).replace(/.*\/|\.(json|ya?ml)$/g, ''));
  }
  return { uses, names };
}

/**
 * For each schema, the parts that lead back to it for the same value, on which a validator would never end.
 * The usual case is a Pet that is one of Cat and Dog, which both extend Pet.
 */
function loopsAmong(document: Document, sources: Iterable<Node>): Map<Node, Node[]> {
  const loops = new Map<Node, Node[]>();
  const open = new Set<Node>();
  const visit = (source: Node): void => {
    if (loops.has(source)) return;
    const referenced = source.$ref === undefined ? [] : [document.targetOf(source)];
    const parts = [referenced, source.allOf, source.anyOf, source.oneOf].flatMap(listOf).filter(isObject);
    open.add(source);
    loops.set(
      source,
      parts.filter((part) => open.has(part)),
    );
    for (const part of parts) visit(part);
    open.delete(source);
  };
  for (const source of sources) visit(source);
  return loops;
}

function unusedName(wanted: string | undefined, defined: Map<Node, string>): string {
  const name = wanted?.replace(/[^\w.-]+/g, '_').slice(0, 80) || 'schema';
  // No name from a document holds a colon by now, so the numbered one is free.
  return [...defined.values()].includes(name) ? `${name}:${defined.size}` : name;
}

const isSmallLeaf = (source: Node): boolean =>
  !isLargerThan(source, REPEATED) && !JSON.stringify(source).includes('"$ref"');

/** Converts one level of a schema. `write` converts each schema inside it. */
function convert(document: Document, source: Node, write: (part: unknown) => JsonObject): JsonObject {
  const hidden = readOnlyNames(document, source);
  const one = (part: unknown): Json | undefined =>
    typeof part === 'boolean' ? part : isObject(part) ? write(part) : undefined;
  const each = (parts: unknown): JsonObject[] | undefined =>
    listOf(parts).length > 0 ? listOf(parts).map(write) : undefined;
  const byKey = (parts: unknown, keep: (key: string) => boolean): JsonObject | undefined => {
    const kept = Object.entries(nodeOf(parts)).filter(([key]) => keep(key));
    return kept.length > 0 ? Object.fromEntries(kept.map(([key, part]) => [key, write(part)])) : undefined;
  };
  const requiredOf = ({ required }: Node): string[] | undefined => {
    const names = listOf(required)
      .filter((name) => typeof name !== 'object')
      .map(String);
    const sendable = new Set(names.filter((name) => !hidden.has(name)));
    return sendable.size > 0 ? [...sendable] : undefined;
  };

  // `oneOf` becomes `anyOf`. Real documents often list alternatives that overlap, and then no value would fit.
  const [anyOf, secondChoice] = [each(source.anyOf), each(source.oneOf)].filter(Boolean);
  const branches = listOf(source.allOf).map((branch) =>
    // A branch may require a property that another branch marks read-only.
    hidden.size > 0 && isObject(branch) && branch.required && !branch.$ref
      ? { ...branch, required: requiredOf(branch) }
      : branch,
  );
  const referenced = source.$ref === undefined ? [] : [document.targetOf(source)];
  const allOf = [...referenced, ...branches].map(write).concat(secondChoice ? [{ anyOf: secondChoice }] : []);
  const hasAllPatterns = Object.keys(nodeOf(source.patternProperties)).every(isPattern);
  const own = withoutUndefined({
    ...plainKeywordsOf(source),
    properties: byKey(source.properties, (name) => !hidden.has(name)),
    required: requiredOf(source),
    patternProperties: byKey(source.patternProperties, isPattern),
    additionalProperties: hasAllPatterns ? one(source.additionalProperties) : undefined,
    propertyNames: one(source.propertyNames),
    prefixItems: each(source.prefixItems ?? source.items),
    items: one(source.items),
    anyOf,
  });
  const schema = combined(own, allOf);
  return source.nullable === true ? orNull(schema) : schema;
}

const withoutUndefined = (schema: JsonObject): JsonObject =>
  Object.fromEntries(Object.entries(schema).filter(([, value]) => value !== undefined));

/** Writes a schema that only describes another one as that schema, without an `allOf` around it. */
function combined(own: JsonObject, allOf: JsonObject[]): JsonObject {
  const onlyDescribes = Object.keys(own).every((key) =>
    ['description', 'default', 'deprecated'].includes(key),
  );
  if (allOf.length === 1 && onlyDescribes) return { ...allOf[0], ...own };
  return allOf.length > 0 ? { ...own, allOf } : own;
}

function orNull(schema: JsonObject): JsonObject {
  const { description, ...rules } = schema;
  if (['$ref', 'allOf', 'anyOf', 'const'].some((key) => key in rules))
    return withoutUndefined({ description, anyOf: [rules, { type: 'null' }] });
  const including = (values: Json | undefined, added: Json): Json | undefined =>
    values === undefined ? undefined : [...new Set([values, added].flat())];
  return withoutUndefined({
    ...schema,
    type: including(schema.type, 'null'),
    enum: including(schema.enum, null),
  });
}

/** The properties that only responses have, in a schema and in the schemas that it extends. */
function readOnlyNames(document: Document, source: Node): Set<string> {
  const names = new Set<string>();
  if (!source.properties && !source.required && !source.allOf) return names;
  for (const { properties } of withBases(document, source))
    for (const [name, property] of Object.entries(nodeOf(properties)))
      if (
        nodeOf(property).readOnly === true ||
        [...withBases(document, property)].some(({ readOnly }) => readOnly === true)
      )
        names.add(name);
  return names;
}

/** A schema, and every schema that it extends through `$ref` or `allOf`. */
function withBases(document: Document, source: unknown): Set<Node> {
  const found = new Set([nodeOf(source)]);
  for (const node of found) {
    if (node.$ref !== undefined) found.add(nodeOf(document.targetOf(node)));
    for (const branch of listOf(node.allOf)) found.add(nodeOf(branch));
  }
  return found;
}
