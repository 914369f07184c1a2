import { createSocket } from 'node:dgram';
import packet from 'dns-packet';
import { DNS_ADDRESS } from './layout.js';

const NXDOMAIN = 3;

/** Answers SERVICE.NAMESPACE.svc.cluster.local with the service's address, and forwards nothing. */
export function serveDns(api) {
  const socket = createSocket('udp4').bind(53, DNS_ADDRESS);
  async function answer(message, { port, address }) {
    const { id, questions } = packet.decode(message);
    const [{ name, type }] = questions;
    const [, service, namespace] = name.match(/^([\w-]+)\.([\w-]+)\.svc\.cluster\.local$/) ?? [];
    const found =
      service && (await api.get(`/api/v1/namespaces/${namespace}/services/${service}`).catch(() => {}));
    const data = found?.spec.clusterIP;
    const answers = data && data !== 'None' && type === 'A' ? [{ name, type, ttl: 5, data }] : [];
    const flags = packet.RECURSION_DESIRED | packet.RECURSION_AVAILABLE | (found ? 0 : NXDOMAIN);
    socket.send(packet.encode({ type: 'response', id, flags, questions, answers }), port, address);
  }
  socket.on('message', (message, sender) => answer(message, sender).catch(console.error));
}
