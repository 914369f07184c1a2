import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { change, shell } from '../test/support/stack.js';
import { amount, must, percentile, ratio, timed } from './measure.js';

const IDLE_ENVIRONMENTS = 100;
const TEMPLATE_FILES = 20_000;
const WARM_UP_ROUNDS = 5;
const ROUNDS = 30;

const kilobytesIn = (text, field) => Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(text)?.[1] ?? 0);

/** All that processes and the kernel hold, less caches of files: so also namespaces, mounts and loop devices. */
function heldMb() {
  const meminfo = readFileSync('/proc/meminfo', 'utf8');
  const fields = [
    'AnonPages',
    'Shmem',
    'Slab',
    'KernelStack',
    'PageTables',
    'Percpu',
    'VmallocUsed',
    'Buffers',
    'Dirty',
  ];
  return (fields.reduce((sum, field) => sum + kilobytesIn(meminfo, field), 0) * 1024) / 1e6;
}

/** What the whole machine holds for each environment that has run one action and then waits. */
async function measureIdleMb(stack) {
  const open = async () => {
    const { result } = await must(stack, change(undefined, 'create'));
    await stack.released(
      (await must(stack, shell('echo kept > f', { environment: { id: result.environmentId } }))).operationId,
    );
    return result.environmentId;
  };
  const ids = [await open()];
  await sleep(2000);
  const before = heldMb();
  for (let count = 0; count < IDLE_ENVIRONMENTS; count++) ids.push(await open());
  await sleep(2000);
  const eachMb = (heldMb() - before) / IDLE_ENVIRONMENTS;
  for (const id of ids) await must(stack, change(id, 'destroy', {}, { discard: true }));
  return eachMb;
}

/** From asking for an environment to the end of a first action in it, with and without a template, in turns. */
async function measureTemplateStart(stack) {
  const setup = `for d in $(seq ${TEMPLATE_FILES / 100}); do mkdir -p lib/$d; for f in $(seq 100); do echo "$d $f" > lib/$d/$f.js; done; done`;
  await must(stack, { actionType: 'template', actionPayload: { name: 'large', setup } });
  const contenders = { empty: [{}, 'true'], template: [{ templateRef: 'large' }, 'test -f lib/200/100.js'] };
  const times = { empty: [], template: [] };
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const [name, [environment, command]] of Object.entries(contenders)) {
      let id;
      const ms = await timed(async () => {
        id = (await must(stack, change(undefined, 'create', environment))).result.environmentId;
        await must(stack, shell(command, { environment: { id } }));
      });
      times[name].push(ms);
      await stack.released((await must(stack, change(id, 'destroy', {}, { discard: true }))).operationId);
    }
  }
  const medianOf = (all) => percentile(all.slice(WARM_UP_ROUNDS), 0.5);
  return { empty: medianOf(times.empty), template: medianOf(times.template), firstUse: times.template[0] };
}

export async function environments({ onBubblewrap }) {
  const idleMb = await measureIdleMb(onBubblewrap);
  const { template, empty, firstUse } = await measureTemplateStart(onBubblewrap);
  return [
    amount('Memory for each of 100 idle environments', idleMb, 'MB', { atMost: 15 }),
    ratio('A start from a template of 20,000 files, against an empty one', template, empty, 'ms', {
      atMost: 2,
    }),
    amount("That template's first use on a host", firstUse, 'ms'),
  ];
}
