import { randomUUID } from 'node:crypto';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, afterEach, beforeEach, expect, inject, test } from 'vitest';
import { kubernetesSection } from '../../dist/config/kubernetes.js';
import { microvmSection } from '../../dist/config/microvm.js';
import { budgetSchema } from '../../dist/request/environment.js';
import { BubblewrapDriver } from '../../dist/sandboxes/bubblewrap/driver.js';
import { Holder } from '../../dist/sandboxes/bubblewrap/holder.js';
import { contentOf } from '../../dist/sandboxes/content.js';
import { DockerDriver } from '../../dist/sandboxes/docker/driver.js';
import { MicrovmDriver } from '../../dist/sandboxes/microvm/driver.js';
import { SandboxProvider } from '../../dist/sandboxes/provider.js';
import {
  dockerAt,
  dockerObstacle,
  dockerSettings,
  finish as finishTransfer,
  importImage,
  REGISTRY,
} from '../support/docker-engine.js';
import { Cluster, clusterObstacle } from '../support/kubernetes/cluster.js';
import { kubernetesSettings, sandboxPods } from '../support/kubernetes/sandboxes.js';
import { microvmSettings, processesOfVm } from '../support/microvm.js';
import { eventually, processesWith, temporaryFolder, uniqueSeconds } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const stateFolder = temporaryFolder('provider');
afterAll(() => rmSync(stateFolder, { recursive: true, force: true }));
const common = { stateFolder, maxOutputMb: 16 };
const holderOf = (id) => new Holder(join(stateFolder, 'live', id));
const engine = () => dockerAt(inject('dockerSocket'));

const localProviders = [
  {
    name: 'bubblewrap',
    driver: () => new BubblewrapDriver({ ...common, hostUid: 65_533, expose: [], hide: [] }),
    async killHolder(id) {
      const { tag } = holderOf(id);
      expect(processesWith(tag)).not.toEqual([]);
      await holderOf(id).stop();
      await eventually('the holder to go', () => processesWith(tag).length === 0);
    },
    remains: async (id, tag) => [...processesWith(id), ...processesWith(tag)],
  },
  {
    name: 'docker',
    obstacle: dockerObstacle(),
    driver: () =>
      new DockerDriver({
        ...common,
        ...dockerSettings(inject('dockerSocket')).docker,
        isolation: 'container',
      }),
    killHolder: (id) => engine().getContainer(`writ-sandbox-${id}`).stop(),
    async remains(id) {
      const filters = { label: [`writ.sandbox=${id}`] };
      return [
        ...(await engine().listContainers({ all: true, filters })),
        ...(await engine().listVolumes({ filters })).Volumes,
      ];
    },
  },
];

/** Only `npm run test:kubernetes` has a cluster. */
async function podProvider() {
  const obstacle = clusterObstacle();
  if (obstacle) return { name: 'kubernetes', obstacle };
  const { KubernetesDriver } = await import('../../dist/sandboxes/kubernetes/driver.js');
  const cluster = new Cluster(inject('clusterFolder'));
  const settings = kubernetesSection({ root: stateFolder }).parse(
    (await kubernetesSettings(cluster)).kubernetes,
  );
  return {
    name: 'kubernetes',
    driver: () => new KubernetesDriver({ ...common, ...settings, hostId: () => 'host' }),
    remains: (id) => sandboxPods(cluster, settings, id),
  };
}

const vmProvider = {
  name: 'microvm',
  driver: () =>
    new MicrovmDriver({
      ...common,
      ...microvmSection({ root: stateFolder }).parse(microvmSettings().microvm),
    }),
  async killHolder(id) {
    process.kill(processesOfVm(id).at(-1), 'SIGKILL');
    await eventually('the VM to go', () => processesOfVm(id).length === 0);
  },
  remains: async (id) => processesOfVm(id),
};

const [setup] = inject('setups');
const providers =
  setup === 'kubernetes' ? [await podProvider()] : setup === 'microvm' ? [vmProvider] : localProviders;

for (const { name, obstacle, driver, killHolder, remains } of providers) {
  describeUnless(obstacle, name, () => {
    const spec = { budget: budgetSchema.parse({}) };
    const open = () => new SandboxProvider(driver());
    let provider;
    let id;
    beforeEach(async () => {
      provider ??= open();
      id = randomUUID();
      await provider.create(id, spec);
    });
    afterEach(() => provider.destroy(id));

    const start = (name, command) => provider.start(id, name, { program: { command }, timeoutMs: 120_000 });
    const finish = async (name, by = provider) => {
      const attached = await by.attach(id, name);
      return {
        ...(await attached.ended()),
        stdout: await text(await attached.output('stdout').read({ start: 0 })),
      };
    };
    const run = async (command, name = randomUUID()) => {
      await start(name, command);
      return (await finish(name)).stdout;
    };

    /** The host cannot see into a VM, so a VM that runs is asked. */
    const running = async (seconds) =>
      processesOfVm(id).length > 0
        ? (await run('ps -eo args')).split('\n').filter((line) => line.includes(seconds))
        : processesWith(seconds);

    test('creating again keeps the sandbox, and its folders last from process to process', async () => {
      await run('echo 1 > a; echo 2 > ~/b; echo 3 > /tmp/c');
      await provider.create(id, spec);
      expect(await run('cat a ~/b /tmp/c')).toBe('1\n2\n3\n');
    });

    test('a name starts once, however many ask, and never again', async () => {
      await Promise.all([1, 2, 3].map(() => start('once', 'echo run >> runs')));
      await finish('once');
      await start('once', 'echo run >> runs');
      expect(await run('cat runs')).toBe('run\n');
      await provider.destroy(id);
      await provider.create(id, spec);
      await start('once', 'echo run >> runs');
      expect(await run('ls')).toBe('');
    });

    test('a name that was killed or fenced first never starts', async () => {
      await provider.kill(id, 'killed');
      expect(await provider.fence(id, 'fenced')).toBe(true);
      for (const name of ['killed', 'fenced']) {
        await start(name, 'touch ran');
        expect(await provider.attach(id, name)).toBeUndefined();
      }
      expect(await run('ls')).toBe('');
    });

    test('a kill at any moment of the start leaves no process', async () => {
      const seconds = uniqueSeconds();
      for (let round = 0; round < 8; round++) {
        const starting = start(`race-${round}`, `sleep ${seconds}`);
        if (round % 2) await starting;
        await provider.kill(id, `race-${round}`);
        await starting;
        expect(await running(seconds)).toEqual([]);
      }
    });

    test('processes share loopback, and die apart', async () => {
      const seconds = uniqueSeconds();
      await start(
        'server',
        `sleep ${seconds} & node -e "require('net').createServer((s) => s.end('hello')).listen(7000)"`,
      );
      expect(await run('until cat < /dev/tcp/127.0.0.1/7000; do sleep 0.1; done 2>/dev/null')).toBe('hello');
      // Only bubblewrap can give a process a PID namespace of its own.
      if (name === 'bubblewrap') expect(await run('grep -l node /proc/[0-9]*/comm; kill -KILL -1')).toBe('');
      expect(await provider.fence(id, 'server')).toBe(false);
      expect(await running(seconds)).toHaveLength(1);
      await provider.kill(id, 'server');
      expect(await running(seconds)).toEqual([]);
      expect(await finish('server')).toMatchObject({ kind: 'exited', stoppedFor: 'cancelled' });
    });

    test('a new instance finds, attaches to and destroys what another started', async () => {
      await start('first', 'echo out; exit 9');
      await start('second', 'sleep 120');
      const successor = open();
      expect(await successor.list()).toContain(id);
      expect(await finish('first', successor)).toMatchObject({ exitCode: 9, stdout: 'out\n' });
      const { tag } = holderOf(id);
      await successor.destroy(id);
      expect(await successor.list()).not.toContain(id);
      await eventually('nothing to remain', async () => (await remains(id, tag)).length === 0, 10_000);
    });

    test('output is read from an offset', async () => {
      await run('printf 0123456789', 'digits');
      const output = (await provider.attach(id, 'digits')).output('stdout');
      expect(await output.stat()).toMatchObject({ bytes: 10, isMasked: false });
      expect(await text(await output.read({ start: 7 }))).toBe('789');
      expect(await text(await output.read({ start: 2, length: 3 }))).toBe('234');
    });

    test('an input with an id is written once, however many send it', async () => {
      await provider.start(id, 'cat', { program: { command: 'cat' }, takesInput: true });
      const attached = await provider.attach(id, 'cat');
      expect(await provider.inputProgress(id, 'cat', 'a')).toBe('none');
      await Promise.all([1, 2, 3].map(() => attached.write({ id: 'a', content: contentOf('once') })));
      await attached.write({ eof: true });
      expect(await attached.write({ id: 'b', content: contentOf('late') })).toBe(false);
      expect((await finish('cat')).stdout).toBe('once');
      await provider.forget(id, 'cat');
      expect(await provider.inputProgress(id, 'cat', 'a')).toBe('all');
    });

    test('a start that races with a destroy leaves no process', async () => {
      const seconds = uniqueSeconds();
      await Promise.all([provider.destroy(id), start('late', `sleep ${seconds}`).catch(() => {})]);
      expect(await running(seconds)).toEqual([]);
    });

    // A pod's files end with the pod.
    if (killHolder)
      test('the data outlives the holder, as it must a reboot', async () => {
        await run('echo kept > a');
        await killHolder(id);
        const { stdout, finished } = await provider.tool(id, { script: 'cat a' });
        expect(await text(stdout)).toBe('kept\n');
        await finished;
      });

    test("a terminal's output is whole, though its program exits at once", async () => {
      const terminal = { rows: 24, columns: 80 };
      for (let round = 0; round < 10; round++) {
        const program = { command: 'exec head -c 100000 /dev/zero' };
        await provider.start(id, `burst${round}`, { program, terminal, takesInput: true });
        expect((await finish(`burst${round}`)).stdout.length).toBe(100_000);
      }
    });

    if (name === 'docker') {
      test('a process has ended if its container has stopped and cannot start again', async () => {
        await start('sleeper', 'sleep 600');
        // The engine refuses to start a container whose bind mount has no source.
        rmSync(join(stateFolder, 'live', id, 'socket'), { recursive: true });
        await killHolder(id);
        expect(await finish('sleeper')).toMatchObject({ kind: 'lost' });
      });

      test('an image that was pruned with the stopped container is pulled again', async () => {
        const [repo, imageRef] = [`${REGISTRY}/${id}`, `${REGISTRY}/${id}:1`];
        await importImage(engine(), join(stateFolder, id), `${id}:1`, (root) =>
          writeFileSync(join(root, 'id'), id),
        );
        await engine().getImage(`${id}:1`).tag({ repo, tag: '1' });
        await finishTransfer(engine(), await engine().getImage(imageRef).push({ authconfig: {} }));
        await provider.destroy(id);
        await provider.create(id, { ...spec, imageRef });
        const { Id } = await engine().getImage(imageRef).inspect();
        await engine().getContainer(`writ-sandbox-${id}`).remove({ force: true, v: true });
        await engine().getImage(Id).remove({ force: true });
        expect(await run('cat /id')).toBe(id);
      });
    }

    test('a sandbox that is gone says so', async () => {
      await provider.destroy(id);
      await expect(provider.tool(id, { script: 'true' })).rejects.toMatchObject({ code: 'sandbox_lost' });
    });
  });
}
