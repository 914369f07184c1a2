import { randomUUID } from 'node:crypto';
import { afterEach, expect } from 'vitest';
import { eventually } from './processes.js';
import { change, shell } from './stack.js';

export { change };

export const code = (language, source) => ({ actionType: 'code', actionPayload: { language, source } });
export const toProcess = (operationId, op, more) => ({
  actionType: 'process',
  actionPayload: { operationId, op, ...more },
});
export const background = (command, more) => ({
  actionType: 'shell',
  actionPayload: { command, background: true, ...more },
});
export const isOpen = (port) => ({
  probe: { actionType: 'tcp', actionPayload: { port } },
  expect: { '$.open': true },
});
export const newName = () => `e${randomUUID().slice(0, 8)}`;

/** The ways to act in one environment. */
export function handleOn(stack, id) {
  const within = (request) => ({ ...request, environment: { id, ...request.environment } });
  const execute = (request) => stack.execute(within(request));
  return {
    id,
    within,
    execute,
    /** What a command that must succeed printed. */
    async sh(command, more) {
      const observation = await execute(shell(command, more));
      expect(observation.status, JSON.stringify(observation)).toBe('completed');
      return observation.result.stdout.text;
    },
    change: (op, environment, more) => stack.execute(change(id, op, environment, more)),
    view: () => stack.client.environment(id),
    until: (state) =>
      eventually(`${id} to be ${state}`, async () => {
        const view = await stack.client.environment(id);
        return view.state === state && view;
      }),
  };
}

/** Gives a way to create environments, which are destroyed after each test. */
export function useEnvironments(stack) {
  afterEach(async () => {
    for (const { environmentId } of await stack().client.listEnvironments())
      await stack().execute(change(environmentId, 'destroy', {}, { discard: true }));
  });
  return async (environment, more) => {
    const created = await stack().execute({ ...change(undefined, 'create', environment), ...more });
    expect(created.result?.state, JSON.stringify(created)).toBe('ready');
    return { ...handleOn(stack(), created.result.environmentId), created };
  };
}

/** A tree with all that a copy can lose. */
export const ODD_TREE = `mkdir -p d/locked empty && echo run > d/tool && echo kept > d/locked/f && printf x > "$(printf 'a\\nb\\377')"
ln d/tool hard && ln -s d/tool soft && ln -s /nowhere dangling && chmod 750 d/tool && chmod 400 d/locked/f && chmod 555 d/locked
touch -d @1000000000 d/tool d/locked/f && touch -h -d @1100000000 soft && touch -d @1200000000 d/locked d empty && echo home > ~/note`;

export const DESCRIBE_TREE = `stat -c '%n %a %Y %F' d d/tool d/locked d/locked/f empty soft; stat -c '%h %u' hard; readlink soft; readlink dangling; cat a?b* d/locked/f ~/note`;

export const TREE_DESCRIBED = `d 755 1200000000 directory
d/tool 750 1000000000 regular file
d/locked 555 1200000000 directory
d/locked/f 400 1000000000 regular file
empty 755 1200000000 directory
soft 777 1100000000 symbolic link
2 1000
d/tool
/nowhere
xkept
home
`;

/** Prints the ways into a process that work. PTRACE_SEIZE leaves the process running. */
export const WAYS_IN = `import ctypes, glob, os, sys
pid = int(sys.argv[1])
if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == 0: print('ptrace')
for name, flags in [('mem', os.O_RDWR), ('environ', os.O_RDONLY), ('fd/1', os.O_WRONLY)]:
    try: os.open(f'/proc/{pid}/{name}', flags); print(name)
    except PermissionError: pass
`;

/** Serves the current folder on port 8000, and logs each request to stderr. An image without Python has BusyBox. */
export const FILE_SERVER =
  '$(command -v python3 >/dev/null && echo python3 -m http.server || echo httpd -fvvp) 8000';
