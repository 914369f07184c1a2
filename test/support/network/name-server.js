import { createSocket } from 'node:dgram';
import { once } from 'node:events';

/** Answers 127.0.0.1 for these names, and "no such name" for all others. It notes what it is asked. */
export async function startNameServer(loopbackNames) {
  const asked = [];
  const socket = createSocket('udp4', (query, { port, address }) => {
    const labels = [];
    let at = 12;
    for (; query[at] > 0; at += query[at] + 1)
      labels.push(query.toString('latin1', at + 1, at + 1 + query[at]));
    const name = labels.join('.').toLowerCase();
    asked.push(name);
    const exists = loopbackNames.includes(name);
    const answers = exists && query.readUInt16BE(at + 1) === 1 ? 1 : 0;
    const head = [query[0], query[1], 0x81, exists ? 0x80 : 0x83, 0, 1, 0, answers, 0, 0, 0, 0];
    const record = answers ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1] : [];
    socket.send(Buffer.from([...head, ...query.subarray(12, at + 5), ...record]), port, address);
  });
  await once(socket.bind(0, '127.0.0.1'), 'listening');
  return { address: `127.0.0.1:${socket.address().port}`, asked, stop: () => socket.close() };
}
