import { readFileSync, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { CORE_SCHEMA, load, mergeTag, YAMLException } from 'js-yaml';
import { pastingMistake, withoutJsonComments } from '../../shared/document.js';
import { hasErrno, messageOf } from '../../shared/errors.js';
import { isObject, ownValue } from '../../shared/json.js';
import { limits, MiB } from '../../shared/limits.js';
import { formatBytes, oneLine } from '../../shared/text.js';

/** An object of the document, before anything in it is checked. */
export type Node = Record<string, unknown>;

/** For a document together with the files that it refers to. */
const MAX_BYTES = 64 * MiB;

export const nodeOf = (value: unknown): Node => (isObject(value) ? value : {});
export const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

/**
 * An OpenAPI document and the local files that it refers to. A reference is resolved only when an operation
 * needs it, so a broken one costs only the operations that use it.
 */
export class Document {
  readonly root: Node;
  readonly #path: string;
  /** Each file's content, or the reason why it cannot be used. */
  readonly #files = new Map<string, unknown>();
  /** The file of each object that does not come from the root file. */
  readonly #fileOf = new WeakMap<object, string>();
  #bytes = 0;

  /** Throws an Error that says why the file is not usable. */
  constructor(path: string) {
    this.#path = resolve(path);
    this.root = nodeOf(this.#read(this.#path));
    this.#files.set(this.#path, this.root);
    const { swagger, openapi } = this.root;
    if (openapi === undefined)
      throw new Error(swagger ? 'it is Swagger 2.0; convert it to OpenAPI 3' : 'it has no `openapi` field');
    // YAML reads an unquoted 3.0 as the number 3.
    if (typeof openapi === 'object' || !/^3($|\.[01]\b)/.test(String(openapi)))
      throw new Error('its `openapi` field is not 3.0 or 3.1, the versions that Writ reads');
  }

  /** Every file that was read or looked for. */
  get files(): string[] {
    return [...this.#files.keys()];
  }

  /** Follows references until it finds an object that is not one. Fields beside a `$ref` take precedence. */
  resolved(value: unknown): Node {
    let node = nodeOf(value);
    let siblings: Node = {};
    for (let hops = 0; node.$ref !== undefined; hops++) {
      const { $ref, ...others } = node;
      if (hops >= limits.nestingDepth) throw new Error(`the reference ${$ref} leads back to itself`);
      siblings = { ...others, ...siblings };
      node = nodeOf(this.targetOf(node));
    }
    return { ...node, ...siblings };
  }

  /** What one `$ref` points to. */
  targetOf(reference: Node): unknown {
    const { $ref } = reference;
    if (typeof $ref !== 'string') throw new Error('a $ref is not text; in YAML, put it in quotes');
    const broken = (why: string): Error => new Error(`the reference ${oneLine($ref, 200)} ${why}`);
    if (/^([a-z][\w+.-]*:|\/\/)/i.test($ref)) throw broken('is a URL, and Writ follows only local files');
    const [file = '', pointer = ''] = $ref.split(/#(.*)/s).map(percentDecoded);
    if (!/^(\/|$)/.test(pointer)) throw broken('is not a JSON pointer, which begins with "#/"');

    const from = this.#fileOf.get(reference) ?? this.#path;
    let found = this.#contentOf(file ? resolve(dirname(from), file) : from);
    if (found instanceof Error) throw broken(`names a file that cannot be used: ${found.message}`);
    for (const token of pointer.split('/').slice(1)) {
      const key = token.replaceAll('~1', '/').replaceAll('~0', '~');
      found = typeof found === 'object' && found ? ownValue(found as Node, key) : undefined;
    }
    if (found === undefined || found === null) throw broken('points to nothing');
    return found;
  }

  #contentOf(path: string): unknown {
    if (!this.#files.has(path)) {
      try {
        this.#files.set(path, this.#read(path));
      } catch (error) {
        this.#files.set(path, new Error(messageOf(error)));
      }
      this.#remember(this.#files.get(path), path);
    }
    return this.#files.get(path);
  }

  #remember(value: unknown, path: string): void {
    if (typeof value !== 'object' || value === null || this.#fileOf.has(value)) return;
    this.#fileOf.set(value, path);
    for (const item of Object.values(value)) this.#remember(item, path);
  }

  #read(path: string): unknown {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) throw new Error(stats ? 'it is not a file' : 'there is no such file');
    if (this.#bytes + stats.size > MAX_BYTES)
      throw new Error(`a document and its files may have at most ${formatBytes(MAX_BYTES)}`);
    this.#bytes += stats.size;
    try {
      return parse(new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path)));
    } catch (error) {
      if (hasErrno(error, 'ERR_ENCODING_INVALID_ENCODED_DATA')) throw new Error('it is not UTF-8 text');
      throw error;
    }
  }
}

/** Uses js-yaml, because the parser of writ.yaml needs too much time and memory for a file of megabytes. */
function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // YAML includes JSON, and its parser says where a mistake is.
  }
  try {
    return load(withoutJsonComments(text), {
      schema: CORE_SCHEMA.withTags(mergeTag),
      maxTotalMergeKeys: 1_000_000,
    });
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const place = error.mark ? ` at line ${error.mark.line + 1}, column ${error.mark.column + 1}` : '';
    throw (
      pastingMistake(text) ?? new Error(`it is not valid YAML or JSON${place}: ${oneLine(error.reason, 200)}`)
    );
  }
}

/** Many documents leave a "%" in a reference unencoded. */
function percentDecoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
