import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { quote } from '../../dist/channels/command-fields.js';
import { startServer } from '../support/processes.js';

const END = 'end-of-command';

/** Boots the disks under software emulation with no network, and gives a root shell in the guest. */
export async function bootGuest({ kernel, initrd, images }, scratch) {
  const socketPath = join(scratch, 'control.sock');
  const server = createServer();
  await once(server.listen(socketPath), 'listening');
  const qemu = startServer(
    [
      ['qemu-system-x86_64', '-accel', 'tcg', '-nic', 'none', '-smp', '1', '-m', '4G', '-cpu', 'Nehalem'],
      ['-nodefaults', '-display', 'none', '-serial', 'stdio', '-no-reboot', '-device', 'virtio-rng-pci'],
      // The guest's clock counts instructions, one a nanosecond. By the real clock, Temporal misses its own deadlines.
      ['-icount', 'shift=0', '-rtc', 'clock=vm'],
      ['-kernel', kernel, '-initrd', initrd],
      ['-append', 'root=/dev/vda rw console=ttyS0 panic=-1 no_timer_check mitigations=off nosoftlockup'],
      // With snapshot=on the guest's writes are thrown away, so the images can be used again.
      images.flatMap((image) => ['-drive', `file=${image},format=raw,if=virtio,snapshot=on`]),
      ['-chardev', `socket,id=control,path=${socketPath}`, '-device', 'virtio-serial-pci'],
      ['-device', 'virtserialport,chardev=control,name=control'],
    ].flat(),
    join(scratch, 'console.log'),
  );
  const [socket] = await once(server, 'connection', { signal: AbortSignal.timeout(120_000) });
  server.close();
  const lines = createInterface({ input: socket })[Symbol.asyncIterator]();
  const nextLine = async () => {
    const { done, value } = await lines.next();
    if (done) throw new Error(`The guest has stopped. Read ${join(scratch, 'console.log')}.`);
    return value;
  };
  await nextLine();

  /** Runs a script as root, and gives its stdout and stderr together. Throws unless it exits 0. */
  async function sh(script) {
    socket.write(`sh -ec ${quote(script)} </dev/null; printf '\\n${END} %s\\n' $?\n`);
    const output = [];
    let line = await nextLine();
    for (; !line.startsWith(END); line = await nextLine()) output.push(line);
    const text = output.join('\n').trim();
    if (line !== `${END} 0`) throw new Error(`${script}\nexited ${line.slice(END.length + 1)}:\n${text}`);
    return text;
  }
  return { sh, stop: () => qemu.stop('SIGKILL') };
}
