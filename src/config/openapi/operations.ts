import type { RequestPlan } from '../../request/openapi/plan.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { asJson, isObject } from '../../shared/json.js';
import { mayTraverse } from '../../shared/network/path-pattern.js';
import { METHODS } from '../../shared/network/rule.js';
import { oneLine } from '../../shared/text.js';
import { offload } from '../../shared/threads/offload.js';
import type { OfferedTools, SkippedTool, ToolDefinition } from '../../shared/tools.js';
import { Document, listOf, type Node, nodeOf } from './document.js';
import { inputSchemaOf } from './input-schema.js';
import { proseOf } from './keywords.js';
import { acceptOf } from './media-types.js';
import { identityOf, parametersOf } from './parameters.js';
import { requestBodyOf } from './request-body.js';
import { basePathOf } from './servers.js';

/** What the target's settings say about its requests. */
export interface TargetFacts {
  origin?: string;
  /** The headers that Writ adds, which are therefore not arguments. */
  headers: string[];
}

export interface DocumentTools extends OfferedTools {
  /** The files that the result depends on. */
  files: string[];
}

interface Operation {
  name: string;
  method: string;
  path: string;
  pathItem: Node;
  source: Node;
}

function toolsOf(file: string, target: TargetFacts): DocumentTools {
  const document = open(file);
  const skipped: SkippedTool[] = [];
  const orSkip = <Result>(name: string, read: () => Result[]): Result[] => {
    try {
      return read();
    } catch (error) {
      skipped.push({ name, reason: oneLine(messageOf(error), 500) });
      return [];
    }
  };
  const operations = Object.entries(nodeOf(document.root.paths))
    .filter(([path]) => !path.startsWith('x-'))
    .flatMap(([path, item]) => orSkip(path, () => operationsAt(document, path, item)));
  const credentials = credentialsOf(document);
  const tools = withUniqueNames(operations).flatMap((operation) =>
    orSkip(operation.name, () => [toolOf(document, operation, target, credentials)]),
  );
  return { tools, skipped, files: document.files };
}

export const toolsOnThread = offload(toolsOf, {
  moduleUrl: import.meta.url,
  timeoutMs: 60_000,
  isLarge: () => true,
  overLimit: {
    code: 'invalid_config',
    subject: 'Reading the OpenAPI document',
    advice: 'Remove the paths that you do not need from it.',
  },
});

function open(file: string): Document {
  try {
    const document = new Document(file);
    const paths = document.resolved(document.root.paths);
    if (Object.keys(paths).length === 0) throw new Error('it has no `paths`');
    document.root.paths = paths;
    return document;
  } catch (error) {
    const problem = `The OpenAPI document ${file} cannot be used: ${messageOf(error)}`;
    throw new WritError('invalid_config', `${problem}. Correct the file, or the target's \`openapi\`.`, {
      problem,
    });
  }
}

function operationsAt(document: Document, path: string, item: unknown): Operation[] {
  const pathItem = document.resolved(item);
  return Object.entries(pathItem).flatMap(([key, given]) => {
    const method = key.toUpperCase();
    if (!METHODS.includes(method) && method !== 'TRACE') return [];
    let source: Node;
    try {
      source = isObject(given) ? document.resolved(given) : {};
    } catch {
      // `toolOf` meets the broken reference again, and then only this operation is skipped.
      source = nodeOf(given);
    }
    return [{ name: idOf(source) ?? nameFrom(method, path), method, path, pathItem, source }];
  });
}

const idOf = ({ operationId }: Node): string | undefined =>
  typeof operationId === 'object'
    ? undefined
    : oneLine(String(operationId ?? ''), 200).toWellFormed() || undefined;

/** `GET /tickets/{id}` becomes `get_tickets_by_id`. */
const nameFrom = (method: string, path: string): string =>
  [method.toLowerCase(), ...(path.replaceAll('{', '/by/').match(/[\p{L}\p{N}]+/gu) ?? [])].join('_');

/** Every operation that shares a name gets a suffix, so that no name depends on the document's order. */
function withUniqueNames(operations: Operation[]): Operation[] {
  const counts = new Map<string, number>();
  for (const { name } of operations) counts.set(name, (counts.get(name) ?? 0) + 1);
  return operations.map((operation) => {
    const { name, method, path } = operation;
    return counts.get(name) === 1
      ? operation
      : { ...operation, name: `${name}_${sha256(method + path).slice(0, 8)}` };
  });
}

type Credential = { name: string; location: unknown };

/** Where the document's security schemes put an API key. */
function credentialsOf(document: Document): Credential[] {
  const orNothing = (value: unknown): Node => {
    try {
      return document.resolved(value);
    } catch {
      return {};
    }
  };
  return Object.values(orNothing(orNothing(document.root.components).securitySchemes))
    .map(orNothing)
    .flatMap(({ type, name, in: location }) =>
      type === 'apiKey' && typeof name === 'string' ? [{ name, location }] : [],
    );
}

function toolOf(
  document: Document,
  operation: Operation,
  target: TargetFacts,
  credentials: Credential[],
): ToolDefinition {
  const { name, method, pathItem } = operation;
  const source = document.resolved(operation.source);
  if (!METHODS.includes(method)) throw new Error(`Writ does not send ${method} requests`);
  // Some documents tell the operations of one path apart by a fragment, or by a query.
  const [template = '', fixedQuery] = operation.path.replace(/#.*/s, '').split(/\?(.*)/s);
  const servers = { own: source.servers ?? pathItem.servers, common: document.root.servers };
  const path = basePathOf(servers, target.origin) + template;
  if (!template.startsWith('/') || mayTraverse(path) || /[\\\p{Cc}]/u.test(path) || fixedQuery?.includes('{'))
    throw new Error(`${operation.path} is not a path that OpenAPI allows`);

  const body = requestBodyOf(document, method, source.requestBody);
  const declared = [...listOf(pathItem.parameters), ...listOf(source.parameters)];
  const withheld = new Set([
    ...credentials.map((credential) => identityOf(credential.location, credential.name)),
    ...target.headers.map((header) => identityOf('header', header)),
  ]);
  const parameters = parametersOf(document, { path, declared, hasBody: body !== undefined }, withheld);
  const keyNames = credentials
    .filter(({ location }) => location !== 'header')
    .map((credential) => credential.name);
  const http: RequestPlan = {
    version: 1,
    method,
    path,
    fixedQuery: fixedQuery || undefined,
    parameters: parameters.map(({ plan }) => plan),
    body: body?.plan,
    accept: acceptOf(document, source.responses),
    credentials: keyNames.length > 0 ? keyNames : undefined,
  };

  const summary = proseOf(source.summary);
  const paragraphs = new Set([
    source.deprecated === true && 'Deprecated.',
    summary,
    proseOf(source.description),
  ]);
  return {
    name,
    ...(summary && { title: oneLine(summary, 120) }),
    description: [...paragraphs, `${method} ${template}`].filter(Boolean).join('\n\n'),
    inputSchema: inputSchemaOf(
      document,
      [...parameters, ...(body ? [body] : [])].map(({ argument }) => argument),
    ),
    http: asJson(http),
  };
}
