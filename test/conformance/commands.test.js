import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { followOutput } from '../../dist/client/follow-output.js';
import { eventually, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';
import { workloadsWith } from '../support/workloads.js';

const program = (actionPayload, more) => ({ actionType: 'shell', actionPayload, ...more });

onEveryProvider((stack) => {
  const outputOf = async (request) => {
    const { status, error, result } = await stack().execute(request);
    expect({ status, error }).toEqual({ status: 'completed' });
    return result.stdout.text;
  };

  test('a character split across writes is whole, live and stored', async () => {
    const command = String.raw`printf '\360\237'; sleep 0.3; printf '\214\215'`;
    const { operationId } = await stack().client.submit(shell(command));
    const live = [];
    const { result } = await followOutput(stack().client, operationId, {
      write: async (_, bytes) => live.push(bytes),
    });
    expect(Buffer.concat(live).toString()).toBe('🌍');
    expect(result.stdout.text).toBe('🌍');
    expect((await stack().bytesOf(result.stdout.uri)).toString()).toBe('🌍');
  });

  test('bytes that are not text are stored exactly', async () => {
    const { result } = await stack().execute(
      shell(String.raw`printf '\000\377\001\000\000\000\000\000\000\002\200'`),
    );
    expect([...(await stack().bytesOf(result.stdout.uri))]).toEqual([0, 255, 1, 0, 0, 0, 0, 0, 0, 2, 128]);
  });

  test('the streams stay apart and exact', async () => {
    const { result } = await stack().execute(shell(String.raw`printf 'a\nb\r\n'; printf right >&2`));
    expect(result).toMatchObject({
      exitCode: 0,
      signal: null,
      stdout: { text: 'a\nb\r\n', bytes: 5, truncated: false },
      stderr: { text: 'right', bytes: 5, truncated: false },
    });
  });

  test('output shows while the command runs', async () => {
    const id = await stack().begin('printf early; sleep 120');
    expect(await stack().cli(['logs', id])).toMatchObject({ code: 0, stdout: 'early' });
    expect(await stack().client.get(id)).toMatchObject({ status: 'running', phase: 'execute' });
    await stack().client.cancel(id);
  });

  test('a gigabyte of output gives a cut preview that ends in its last line', async () => {
    const observation = await stack().execute(
      shell(`yes ${'row'.repeat(300)} | head -c 1000000000; echo END`),
    );
    const { stdout } = observation.result;
    expect(stdout).toMatchObject({ bytes: 1_000_000_004, truncated: true });
    expect(stdout.text).toMatch(/^row[^…]*… cut …[^…]*END\n$/);
    expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32 * 1024);
    const { content } = await stack().client.download(stdout.uri, 1_000_000_000);
    for await (const bytes of content) expect(Buffer.from(bytes).toString()).toBe('END\n');
  }, 400_000);

  test('output that outruns the live tail still reaches `writ run` byte for byte', async () => {
    const { code, bytes } = await stack().cli([
      'run',
      '--',
      'echo first; sleep 0.3; seq 1 2000000; sleep 0.3; echo last',
    ]);
    const lines = Array.from({ length: 2_000_000 }, (_, index) => index + 1).join('\n');
    const hashOf = (data) => createHash('sha256').update(data).digest('hex');
    expect({ code, hash: hashOf(bytes) }).toEqual({ code: 0, hash: hashOf(`first\n${lines}\nlast\n`) });
  });

  test('control characters in both streams cannot swell the Observation', async () => {
    const observation = await stack().execute(shell('head -c 12000 /dev/zero; head -c 12000 /dev/zero >&2'));
    expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32 * 1024);
    expect(observation.result.stderr).toMatchObject({ bytes: 12_000, truncated: true });
  });

  test('the standard devices can be opened by name', async () => {
    const command =
      'echo one; echo two > /dev/stdout; echo warn > /dev/stderr; cat /dev/stdin; cat <(echo four)';
    const { result } = await stack().execute(program({ command, stdin: 'three\n' }));
    expect([result.stdout.text, result.stderr.text]).toEqual(['one\ntwo\nthree\nfour\n', 'warn\n']);
  });

  test('a child that holds stdout does not hold the answer, and does not stay', async () => {
    const seconds = uniqueSeconds(600);
    expect(await outputOf(shell(`tail -f /dev/null & sleep ${seconds} & echo started`))).toBe('started\n');
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
  });

  test('stdin is at its end when none is given', async () => {
    expect(await outputOf(shell('sort; echo after'))).toBe('after\n');
  });

  test('a large stdin arrives whole, and may be left unread', async () => {
    const stdin = { base64: Buffer.alloc(3_000_000, 7).toString('base64') };
    expect((await outputOf(program({ argv: ['wc', '-c'], stdin }))).trim()).toBe('3000000');
    expect(await outputOf(program({ argv: ['true'], stdin }))).toBe('');
  });

  test('a timeout ends children that detach and ignore signals', async () => {
    const seconds = uniqueSeconds(20);
    const command = `touch early; setsid sh -c 'trap "" TERM; sleep ${seconds}; touch late' & sleep 60`;
    const observation = await stack().execute(
      shell(command, { timeoutMs: 2000, artifacts: ['early', 'late'] }),
    );
    expect(observation).toMatchObject({
      status: 'failed',
      effect: 'partial',
      error: { code: 'timeout' },
      result: { signal: 'SIGKILL' },
      artifacts: [{ path: 'early' }],
      skippedArtifacts: [{ path: 'late', reason: 'not_found' }],
    });
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
  });

  test('a timeout ends a command that has stopped itself and closed its output', async () => {
    const observation = await stack().execute(shell('exec >&- 2>&-; kill -STOP $$', { timeoutMs: 1000 }));
    expect(observation.error.code).toBe('timeout');
  });

  test.each([
    ['kill -KILL $$', 137],
    ['kill -TERM $$', 143],
    ['kill -SEGV $$', 139],
    ['kill -INT $$', 130],
    ['exit 137', 137],
    ['exit 1', 1],
    ['exit 255', 255],
  ])(
    '`%s` is a plain failure with exit code %i, and nothing is added to stderr',
    async (command, exitCode) => {
      expect(await stack().execute(shell(command))).toMatchObject({
        status: 'failed',
        effect: 'applied',
        error: { code: 'exit_nonzero' },
        result: { exitCode, stderr: { bytes: 0 } },
      });
    },
  );

  test('a closed pipe ends a writer quietly', async () => {
    const { result } = await stack().execute(shell('{ yes; echo $? > code; } | head -n 1; cat code'));
    expect([result.stdout.text, result.stderr.text]).toEqual(['y\n141\n', '']);
  });

  test('filling memory is out_of_memory', async () => {
    const command = 'dd if=/dev/zero of=/dev/null bs=512M count=1000';
    expect(await stack().execute(shell(command, { resourceBudget: { memoryMb: 64 } }))).toMatchObject({
      status: 'failed',
      error: { code: 'out_of_memory' },
    });
  });

  test('writing a file larger than memory is not', async () => {
    const command = 'dd if=/dev/zero of=big bs=1M count=200 2>/dev/null; wc -c < big';
    expect((await outputOf(shell(command, { resourceBudget: { memoryMb: 64 } }))).trim()).toBe(
      String(200 * 2 ** 20),
    );
  });

  test('nor is memory that forked children share', async () => {
    const command =
      'big=$(printf %20000000s ""); for n in $(seq 12); do { sleep 1; :; } & done; wait; echo fine';
    expect(await outputOf(shell(command, { resourceBudget: { memoryMb: 160 } }))).toBe('fine\n');
  });

  test('a command of 200,000 characters runs exactly as written', async () => {
    const text = `'"$HOME" \\ \`id\` é ${'x'.repeat(200_000)}`;
    const hash = createHash('sha256').update(`${text}\n`).digest('hex');
    expect(await outputOf(shell(`sha256sum <<'END'\n${text}\nEND`))).toBe(`${hash}  -\n`);
  });

  test('arguments and variables stay text', async () => {
    const awkward = ['', ' ', "it's", '$(touch x)', '*', 'a\nb', '-n', '\\', '🌍'];
    const script = 'printf "[%s]" "$VALUE" "$@"';
    const sh = (await outputOf(shell('which sh'))).trim();
    const output = await outputOf(
      program({ argv: [sh, '-c', script, 'sh', ...awkward], env: { VALUE: "'; id; '\n" } }),
    );
    expect(output).toBe(["'; id; '\n", ...awkward].map((text) => `[${text}]`).join(''));
  });

  test('cwd is relative to the workspace, and a missing one or a missing program is named', async () => {
    expect(await outputOf(program({ command: 'pwd', cwd: '-a b' }, workspace({ '-a b/x': '' })))).toBe(
      '/workspace/-a b\n',
    );
    const noFolder = await stack().execute(program({ command: 'pwd', cwd: 'nowhere' }));
    expect(noFolder.result).toMatchObject({
      exitCode: 126,
      stdout: { bytes: 0 },
      stderr: { text: expect.stringContaining('nowhere') },
    });
    const noProgram = await stack().execute(program({ argv: ['no-such-program'] }));
    expect(noProgram.result).toMatchObject({
      exitCode: 127,
      stderr: { text: expect.stringContaining('no-such-program') },
    });
  });

  test('node and git work, and localhost is the sandbox itself', async () => {
    const script = `require('http').createServer((_, res) => res.end('self')).listen(8080, async () => {
      console.log(await (await fetch('http://localhost:8080')).text()); process.exit(); })`;
    expect(
      await outputOf(shell('git init -q 2>/dev/null && node server.js', workspace({ 'server.js': script }))),
    ).toBe('self\n');
  });

  test('the record says who, where, when and how much', async () => {
    const identity = { subject: 'coding-agent', onBehalfOf: 'user-9' };
    const busy = '(sleep 3; touch enough) & until [ -e enough ]; do :; done';
    const { operationId } = await stack().execute(
      shell(busy, { identity, resourceBudget: { memoryMb: 200 } }),
    );
    const record = await stack().released(operationId);
    expect(record).toMatchObject({
      identity: { tenant: 'local', ...identity },
      ticket: { sub: 'coding-agent', fingerprint: record.fingerprint, scopes: ['sandbox:exec'] },
      manifest: {
        provider: record.placement.provider,
        network: 'none',
        limits: { memoryMb: { value: 200 } },
      },
    });
    expect(record.timeline.map(({ phase }) => phase)).toEqual([
      'admit',
      'prepare',
      'execute',
      'settle',
      'release',
    ]);
    expect(record.usage.cpuMs).toBeGreaterThan(100);
    expect(JSON.stringify(record)).not.toMatch(/eyJ/);
    await eventually('no sandbox', () => !stack().sandboxes().includes(record.placement.sandboxId));
  });
});
