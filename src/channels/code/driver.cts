// Runs cells in one global scope. channel.ts describes what it reads and prints.

import fs = require('node:fs');
import inspector = require('node:inspector/promises');
import modules = require('node:module');
// Imported explicitly, because a cell may define a global named `process`.
import process = require('node:process');
import readline = require('node:readline');
import util = require('node:util');

const LONGEST_VALUE = 200_000;

interface Cell {
  begin: string;
  end: string;
  source: string;
  env: Record<string, string>;
}

// Only the inspector's REPL mode gives top-level await, and lets `let` be declared again.
const session = new inspector.Session();
session.connect();
const slot = Symbol.for('writ.value');
const globals = globalThis as Record<string | symbol, unknown>;
// Make both `require` and `import` resolve packages from the workspace.
const cellFile = `${process.cwd()}/cell.cjs`;
globals.require = modules.createRequire(cellFile);
const loader = new modules.Module(cellFile) as modules.Module & {
  _compile(text: string, file: string): void;
};
loader._compile('globalThis.__writImport = (name, options) => import(name, options);', cellFile);

async function unwrap({
  objectId,
  value,
  unserializableValue,
}: {
  objectId?: string;
  value?: unknown;
  unserializableValue?: string;
}): Promise<unknown> {
  if (unserializableValue?.endsWith('n')) return BigInt(unserializableValue.slice(0, -1));
  if (!objectId) return unserializableValue ? Number(unserializableValue) : value;
  const functionDeclaration = `function (value) { globalThis[Symbol.for('writ.value')] = value; }`;
  await session.post('Runtime.callFunctionOn', { objectId, functionDeclaration, arguments: [{ objectId }] });
  await session.post('Runtime.releaseObject', { objectId });
  return globals[slot];
}

async function run(expression: string): Promise<unknown> {
  const { result, exceptionDetails } = await session.post('Runtime.evaluate', {
    // Spread, since Node's types lack this option.
    ...{ replMode: true },
    expression,
    awaitPromise: true,
  });
  const value = await unwrap(exceptionDetails?.exception ?? result);
  if (exceptionDetails) throw value;
  return value;
}

function asJson(value: unknown): string {
  const shown = (): string => JSON.stringify(util.inspect(value));
  let text: string;
  try {
    text = JSON.stringify(value ?? null);
    // JSON would misrepresent a Map, a function or NaN, so show those as text.
    if (!util.isDeepStrictEqual(JSON.parse(text), value ?? null)) text = shown();
  } catch {
    text = typeof value === 'bigint' ? String(value) : shown();
  }
  return text.length <= LONGEST_VALUE
    ? text
    : JSON.stringify(`${text.slice(0, LONGEST_VALUE).replace(/[\ud800-\udbff]$/, '')}...`);
}

function mark(text: string, after = ''): Promise<unknown> {
  return Promise.all([print(process.stderr, text), print(process.stdout, text + after)]);
}

// Keep the original `write` methods, because a cell may replace them.
const writers = new Map(
  [process.stdout, process.stderr].map((stream) => [stream as object, stream.write.bind(stream)]),
);
const print = (stream: object, text: string): Promise<unknown> =>
  new Promise((resolve) => writers.get(stream)?.(text, resolve));

const complain = (error: unknown): Promise<unknown> =>
  print(
    process.stderr,
    `${util.inspect(error).replace(/\n +at .*(node:inspector|node:internal|\/\.writ\/).*/g, '')}\n`,
  );

async function serve(): Promise<void> {
  let variables: Cell['env'] = {};
  for await (const line of readline.createInterface({ input: fs.createReadStream('', { fd: 0 }) })) {
    const { begin, end, source, env }: Cell = JSON.parse(line);
    for (const name of Object.keys(variables)) delete process.env[name];
    variables = env;
    Object.assign(process.env, env);
    await mark(begin);
    const report = await run(source).then(
      (value) => ({ value: asJson(value) }),
      (error) =>
        complain(error).then(() => ({
          value: 'null',
          error: (error instanceof Error ? String(error) : util.inspect(error)).slice(0, 2000),
        })),
    );
    await mark(end, `${JSON.stringify({ ...report, plots: [] })}\n`);
  }
}

// An error in one cell's promise or timer must not crash the interpreter and lose every variable.
for (const event of ['uncaughtException', 'unhandledRejection']) process.on(event, complain);
void serve();
