import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { describe, expect, test } from 'vitest';
import { connectTo } from '../../dist/cli/tunnel.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { openTerminal } from '../support/terminal.js';

const stack = useStack();
const CTRL_C = '\x03';

describe('writ run -it', () => {
  test('is a shell that follows the window, survives Ctrl-C and a restart, and gives its exit code', async () => {
    const terminal = await openTerminal(stack(), ['run', '-it', '-e', 'PS1=ready> ', '--', 'bash', '--norc']);
    await terminal.shows(/ready> /);
    terminal.type('stty size\r');
    await terminal.shows(/30 100/);

    await terminal.resize(41, 132);
    terminal.type('until stty size | grep 132; do sleep 0.1; done\r');
    await terminal.shows(/41 132/);

    const seconds = uniqueSeconds();
    terminal.type(`sleep ${seconds}\r`);
    await eventually('the sleep', () => processesWith(`sleep\0${seconds}`).length);
    terminal.type(`${CTRL_C}`);
    await eventually('the end of the sleep', () => processesWith(`sleep\0${seconds}`).length === 0);
    terminal.type('echo "status $?"; kept=yes\r');
    await terminal.shows(/status 130/);

    // An unfinished word is echoed at once, although it could be the start of a secret.
    terminal.type('stty -opost; printf "bare\\nfeed"; stty opost # a1b2c3d4/e5f6');
    await terminal.shows(/a1b2c3d4\/e5f6/);
    terminal.type('\r');
    await eventually('a line feed with no carriage return', () => terminal.raw().includes('bare\nfeed'));

    await stack().crash('worker');
    terminal.type('echo "kept=$kept"; exit 7\r');
    expect(await terminal.exitCode).toBe(7);
    expect(terminal.text()).toMatch(/kept=yes.*terminal restored/s);
  });

  test('is one operation, so --verify checks what was typed, and it cannot be replayed', async () => {
    const flags = ['-it', '--id', 'typed', '--verify', 'grep -qx hello note'];
    const terminal = await openTerminal(stack(), ['run', ...flags, '--', 'echo type; head -n 1 >note']);
    await terminal.shows(/type\r/);
    terminal.type('hello\r');
    expect(await terminal.exitCode).toBe(0);
    expect((await stack().client.get('typed')).status).toBe('verified');
    expect((await stack().cli(['replay', 'typed'])).stderr).toContain('not_replayable');
  });

  test('gives the terminal back when the command is cancelled from elsewhere', async () => {
    const terminal = await openTerminal(stack(), ['run', '-it', '--id', 'left', '--', 'echo up; cat']);
    await terminal.shows(/up\r/);
    expect((await stack().client.cancel('left')).status).toBe('cancelled');
    expect(await terminal.exitCode).toBe(130);
    expect(terminal.text()).toContain('terminal restored');
  });

  test('with piped stdin, passes all of it to the terminal', async () => {
    const { code, stdout } = await stack().cli(['run', '-it', '--', 'sh'], { input: 'tty; exit 3\n' });
    expect([code, stdout]).toEqual([3, expect.stringContaining('/dev/pts/')]);
  });
});

describe("an interactive command's tunnel", () => {
  const draft = { actionType: 'shell', actionPayload: { command: 'echo up; cat', interactive: true } };

  test('opens only with the ticket that started the command, and a bad line loses nothing', async () => {
    const { client } = stack();
    const request = await stack().ticketed(draft);
    const { operationId, authorizationTicket } = request;
    await client.submit(request);
    await eventually('its start', async () => (await client.output(operationId, {}, '1s')).chunks.length);
    for (const other of [undefined, await client.issueTicket(request)])
      await expect(connectTo(client, operationId, other)).rejects.toMatchObject({ code: 'forbidden' });

    const send = async (lines) => {
      const tunnel = await connectTo(client, operationId, authorizationTicket);
      const [greeting] = await once(createInterface(tunnel), 'line');
      await once(tunnel.end(lines), 'close');
      return JSON.parse(greeting);
    };
    expect(await send('{"base64":"b25l"}\nnot JSON\n{"base64":"bm8="}\n')).toEqual({ received: 0 });
    expect(await send('{"base64":"IHR3bw=="}\n{"eof":true}\n')).toEqual({ received: 3 });
    expect((await client.wait(operationId)).result.stdout.text).toBe('up\none two');
  });
});

describe('Ctrl-C', () => {
  /** Sends `writ run` a signal once the script has printed something. */
  async function interrupt(signal, id, script, ...flags) {
    const started = (child) => child.stdout.once('readable', () => child.kill(signal));
    const result = await stack().cli(['run', '--id', id, ...flags, '--', script], { started });
    return { ...result, observation: await stack().client.get(id) };
  }

  test("on a terminal runs the script's trap, and what the trap wrote is collected", async () => {
    const script =
      "trap 'sleep 0.5; echo saved >state; echo cleaned up; exit 0' INT; echo working; sleep 120";
    const terminal = await openTerminal(stack(), [
      'run',
      '--id',
      'trapped',
      '--collect',
      'state',
      '--',
      script,
    ]);
    await terminal.shows(/working\r/);
    terminal.type(CTRL_C);
    expect(await terminal.exitCode).toBe(130);
    expect(terminal.text().match(/cleaned up\r/g)).toHaveLength(1);
    expect(await stack().client.get('trapped')).toMatchObject({
      status: 'cancelled',
      result: { exitCode: 0, signal: null },
      artifacts: [{ path: 'state' }],
    });
  });

  test('still kills a script that ignores it, and its children', async () => {
    const seconds = uniqueSeconds();
    const script = `trap '' INT; setsid sleep ${seconds} & echo working; sleep ${seconds}`;
    const { code, observation } = await interrupt('SIGINT', 'deaf', script);
    expect([code, observation.status, observation.result.signal]).toEqual([130, 'cancelled', 'SIGKILL']);
    expect(processesWith(`sleep\0${seconds}`)).toEqual([]);
  });

  test('SIGTERM is passed on as SIGTERM, also in an environment', async () => {
    await stack().cli(['env', 'create', '--name', 'dev']);
    const script = "trap 'echo terminated; exit 1' TERM; echo working; sleep 120";
    const { stdout, observation } = await interrupt('SIGTERM', 'termed', script, '--env', 'dev');
    await stack().cli(['env', 'destroy', 'dev', '--discard']);
    expect([stdout, observation.status]).toEqual(['working\nterminated\n', 'cancelled']);
  });

  test('`writ cancel` gives no grace', async () => {
    const id = await stack().begin("trap 'echo trapped' INT TERM EXIT; echo working; sleep 120");
    const { status, result } = await stack().json(['cancel', id]);
    expect([status, result.stdout.text]).toEqual(['cancelled', 'working\n']);
  });
});

test('--pids sets how many processes a command may have', async () => {
  const threads =
    'import threading, time\nfor _ in range(300): threading.Thread(target=time.sleep, args=[99], daemon=True).start()';
  const start = (...flags) => stack().cli(['run', ...flags, '--', 'python3', '-c', threads]);
  expect(await start()).toMatchObject({ code: 1, stderr: expect.stringContaining("can't start new thread") });
  expect((await start('--pids', '400')).code).toBe(0);
  expect(await start('--pids', '0')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('resourceBudget.pids'),
  });
});
