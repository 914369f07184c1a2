import { join } from 'node:path';
import { build } from 'rolldown';
import { describe, expect, test } from 'vitest';
import { code, useEnvironments } from '../support/environments.js';
import { eventually, ROOT, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { workloadsWith } from '../support/workloads.js';

const {
  output: [{ code: counter }],
} = await build({
  input: join(ROOT, 'test/support/targets/counter-server.js'),
  platform: 'node',
  write: false,
  logLevel: 'silent',
});

const languages = {
  python: {
    set: 'import subprocess, sys\ncount = 41\nprint("out", end=""); print("err", file=sys.stderr); subprocess.run([sys.executable, "-c", "print(end=\\"child\\")"])\nNone',
    use: 'import asyncio\nawait asyncio.sleep(0)\n{"next": count + 1, "big": 2 ** 64}',
    fail: 'count += 1\nraise ValueError("no luck")',
    slow: 'import time\nopen("ran", "a").write("x")\ntime.sleep(3)\n"done"',
    hang: (seconds) =>
      `import subprocess, sys; subprocess.Popen([sys.executable, "-c", "import time; open('began', 'w'); time.sleep(100)", "${seconds}"], start_new_session=True).wait()`,
    flood: 'print("x" * 3_000_000 + "END")',
  },
  javascript: {
    set: 'import { execFileSync } from "node:child_process";\nlet count = 41; process.stdout.write("out"); console.error("err"); execFileSync(process.execPath, ["-e", "process.stdout.write(`child`)"], { stdio: "inherit" }); undefined',
    use: 'const { EOL } = await import("node:os"); ({ next: count + EOL.length, big: String(2n ** 64n) })',
    fail: 'count += 1; Promise.reject(1); throw new Error("no luck")',
    slow: 'require("fs").appendFileSync("ran", "x"); await new Promise((done) => setTimeout(done, 3000)); "done"',
    hang: (seconds) =>
      `require("child_process").spawnSync(process.execPath, ["-e", "fs.writeFileSync('began', ''); setTimeout(() => {}, 1e5)", "${seconds}"], { detached: true })`,
    flood: 'console.log("x".repeat(3e6) + "END")',
  },
};

onEveryProvider((stack) => {
  const create = useEnvironments(stack);
  const untilFile = (env, name) => env.sh(`until [ -e ${name} ]; do sleep 0.05; done`);

  describe.each(Object.entries(languages))('%s', (language, cells) => {
    const cell = (source, more) => ({ ...code(language, source), ...more });

    test('keeps variables from cell to cell, also past an error, and each cell its own output', async () => {
      const env = await create();
      expect((await env.execute(cell(cells.set))).result).toMatchObject({
        value: null,
        fresh: true,
        stdout: { text: 'outchild' },
        stderr: { text: 'err\n' },
      });
      expect((await env.execute(cell(cells.use))).result).toMatchObject({
        value: { next: 42, big: '18446744073709551616' },
        fresh: false,
        stdout: { text: '' },
      });
      const failed = await env.execute(cell(cells.fail));
      expect([failed.error.code, failed.result.stderr.text]).toEqual([
        'code_error',
        expect.stringContaining('no luck'),
      ]);
      expect((await env.execute(cell('(count'))).error.message).toContain('SyntaxError');
      const { result } = await env.execute(cell(cells.flood));
      expect([result.stdout.text.slice(-4), (await stack().bytesOf(result.stdout.uri)).length]).toEqual([
        'END\n',
        3_000_004,
      ]);
      expect((await env.execute(cell('count'))).result.value).toBe(42);
    });

    test('does not run a cell again when the worker dies in it', async () => {
      const env = await create();
      const request = stack().client.complete(env.within(cell(cells.slow)));
      await stack().client.submit(request);
      await untilFile(env, 'ran');
      await stack().crash('worker');
      const ends = [await stack().final(request.operationId), await stack().execute(request)];
      expect([...ends.map(({ result }) => result.value), await env.sh('cat ran')]).toEqual([
        'done',
        'done',
        'x',
      ]);
    });

    test('ends a cancelled cell with all that it started, and lets one that waits leave the queue', async () => {
      const [env, seconds] = [await create(), uniqueSeconds()];
      const hanging = await stack().client.submit(env.within(cell(cells.hang(seconds))));
      await untilFile(env, 'began');
      const queued = await stack().client.submit(env.within(cell('1')));
      expect(await stack().client.cancel(queued.operationId)).toMatchObject({
        status: 'cancelled',
        effect: 'none',
      });
      expect(await workloadsWith(stack(), seconds)).not.toEqual([]);
      expect(await stack().client.cancel(hanging.operationId)).toMatchObject({
        status: 'cancelled',
        effect: 'partial',
      });
      expect([await workloadsWith(stack(), seconds), (await env.execute(cell('2'))).result]).toMatchObject([
        [],
        { value: 2, fresh: true },
      ]);
    });
  });

  test('cells that wait do not overtake the one that was running when the worker died', async () => {
    const env = await create();
    const submit = async (source, timeoutMs) =>
      (await stack().client.submit(env.within({ ...code('python', source), timeoutMs }))).operationId;
    // An emulated VM can take the cell's whole time limit to start the interpreter.
    await env.execute(code('python', '0'));
    const ids = [await submit('open("began", "w")\nwhile True: pass', 8000)];
    await untilFile(env, 'began');
    for (const source of ['1', '2']) ids.push(await submit(source, 30_000));
    await stack().crash('worker');
    const ends = await Promise.all(ids.map((id) => stack().final(id)));
    expect(ends.map(({ error, result }) => error?.code ?? result.value)).toEqual(['timeout', 1, 2]);
  });

  test('a cell may take a name that its driver uses, and finds a package that was installed since', async () => {
    const env = await create();
    expect(
      (await env.execute(code('javascript', 'function process(rows) { return rows.length }; process([1])')))
        .result.value,
    ).toBe(1);
    expect((await env.execute(code('python', 'import late'))).error.message).toContain('ModuleNotFoundError');
    await env.sh(
      'site=$(python3 -m site --user-site); mkdir -p "$site"; echo "n = {1: 1, \'1\': 2}" > "$site/late.py"',
    );
    expect((await env.execute(code('python', 'import late; late.n'))).result.value).toBe('{"1": 1, "1": 2}');
  });

  test('a cancel ends an MCP server that has yet to greet, also under a new worker', async () => {
    const [env, seconds] = [await create(), uniqueSeconds()];
    const sleep = (await env.sh('which sleep')).trim();
    const { operationId } = await stack().client.submit(
      env.within({ actionType: 'mcp', actionPayload: { argv: [sleep, seconds], tool: 'any' } }),
    );
    await eventually('the server', async () => (await workloadsWith(stack(), seconds)).length);
    await stack().crash('worker');
    expect([
      (await stack().client.cancel(operationId, '60s')).status,
      await workloadsWith(stack(), seconds),
    ]).toEqual(['cancelled', []]);
  });

  test('a cell needs no persistent environment, keeps to its time limit, and can show a picture', async () => {
    const picture =
      'class Dot:\n  def _repr_svg_(self): return "<svg/>"\nopen("made", "w").write("x")\nDot()';
    const { artifacts } = await stack().execute({ ...code('python', picture), artifacts: ['made'] });
    expect([artifacts.map(({ path }) => path), String(await stack().bytesOf(artifacts[1].uri))]).toEqual([
      ['made', 'plot-1.svg'],
      '<svg/>',
    ]);
    const late = await stack().execute({
      ...code('python', 'print("so far")\nwhile True: pass'),
      timeoutMs: 4000,
    });
    expect([late.error.code, late.result.stdout.text]).toEqual(['timeout', 'so far\n']);
  });

  test('an MCP server over stdio runs inside, keeps its state, and answers across a new worker', async () => {
    const env = await create({ workspace: { files: { 'server.mjs': counter } } });
    const call = (tool, given, command = 'exec node server.mjs') =>
      env.within({ actionType: 'mcp', actionPayload: { command, tool, arguments: given } });
    const said = ({ result }) => result.content[0].text;
    expect([said(await stack().execute(call('count'))), said(await stack().execute(call('count')))]).toEqual([
      '1',
      '2',
    ]);
    const { operationId } = await stack().client.submit(call('count', { afterMs: 3000 }));
    await eventually('the call', async () => (await env.sh('cat calls')) === 'xxx');
    await stack().crash('worker');
    expect([said(await stack().final(operationId)), await env.sh('cat calls')]).toEqual(['3', 'xxx']);

    const erred = await stack().execute(call('count', { afterMs: 'soon' }));
    expect(erred).toMatchObject({
      status: 'unknown',
      error: { code: 'tool_error' },
      result: { isError: true },
    });
    await stack().client.resolve(erred.operationId, { effect: 'none', reason: 'it was not called' });
    expect(await stack().execute(call('crash'))).toMatchObject({
      effect: 'partial',
      error: { code: 'tool_error' },
    });
    expect(said(await stack().execute(call('count')))).toBe('1');
    const missing = await stack().execute(call('count', {}, 'no-such-server'));
    expect([missing.effect, missing.result.stderr.text]).toEqual([
      'none',
      expect.stringContaining('not found'),
    ]);
  });
});
