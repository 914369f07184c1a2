// Takes the place of `writ worker --role host`, which needs servers that the guest lacks.
// Like it, this starts a process once through the bubblewrap provider, and finds it again after a restart.
import { renameSync, writeFileSync } from 'node:fs';
import { budgetSchema } from '../../dist/request/environment.js';
import { BubblewrapDriver } from '../../dist/sandboxes/bubblewrap/driver.js';
import { SandboxProvider } from '../../dist/sandboxes/provider.js';

const stateFolder = process.env.WRIT_HOME;
const provider = new SandboxProvider(
  new BubblewrapDriver({
    stateFolder,
    maxOutputMb: 1,
    hostUid: 65_533,
    expose: [],
    hide: [],
  }),
);
const { limits } = await provider.create('unit', { budget: budgetSchema.parse({ memoryMb: 64 }) });
await provider.start('unit', 'first', { program: { command: 'exec sleep 77777' } });
await provider.start('unit', `by-${process.pid}`, { program: { command: 'true' } });
const { exitCode } = await (await provider.attach('unit', `by-${process.pid}`)).ended();
writeFileSync(`${stateFolder}/draft`, JSON.stringify({ limits, exitCode }));
renameSync(`${stateFolder}/draft`, `${stateFolder}/ready-${process.pid}`);
setInterval(() => {}, 60_000);
