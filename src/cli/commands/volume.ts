import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList } from '../print.js';

export async function ls(options: CommonOptions): Promise<void> {
  await printList(await (await connect(options)).listVolumes(), options, {
    VOLUME: (one) => one.name,
    'IN USE': (one) => (one.inUse ? 'yes' : 'no'),
    SAVED: (one) => one.snapshot && one.updatedAt,
  });
}

export async function rm(name: string, options: CommonOptions): Promise<void> {
  await (await connect(options)).removeVolume(name);
  await printLines([`Removed the volume ${name}.`], 'stderr');
}
