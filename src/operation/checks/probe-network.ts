import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { PROXY_PORT } from '../../egress/client-setup.js';
import type { Network } from '../../egress/networks.js';
import type { Listener } from '../../sandboxes/connections.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { printedBy } from '../../sandboxes/tool-run.js';
import { hasErrno } from '../../shared/errors.js';
import type { Attempt } from '../attempt.js';
import { networkFor, openEgressClient } from '../network.js';
import { type Step, sandboxOf } from '../step.js';
import { LoopbackRelay } from './loopback-relay.js';
import { TcpRelay } from './tcp-relay.js';

const CHECK_EVERY_MS = 500;
const MAX_PORTS = 32;
/** Matches a line of /proc/net/tcp in the state LISTEN, and captures the port. */
const LISTENING = /^\s*\d+: [0-9A-F]+:([0-9A-F]{4}) [0-9A-F]+:0000 0A /gm;

/**
 * Opens the network of a shell probe that checks a persistent environment. The probe has its own loopback
 * interface. For each port where the environment listens, now or while the probe runs, the worker listens on
 * the same port in the probe's sandbox and relays HTTP reads. So `curl localhost:8000` works, but a POST does
 * not. With `anyProtocol`, every TCP connection is relayed, in place of a loopback that the provider cannot share.
 */
export async function openProbeNetwork(
  step: Step,
  { action, by }: Attempt,
  probeSandbox: Sandbox,
  { anyProtocol }: { anyProtocol: boolean },
): Promise<Network> {
  const environment = await sandboxOf(step);
  const egressClient = await openEgressClient(
    step,
    { name: 'sandbox', writes: false, isInside: true },
    'probe',
  );
  const relay = anyProtocol ? new TcpRelay(environment) : new LoopbackRelay(environment, egressClient);
  /** The value is undefined for a port that could not be bound. */
  const listeners = new Map<number, Listener | undefined>();
  const signal = AbortSignal.any([step.cancelled, step.interrupted]);
  const over = new AbortController();
  let proxyNetwork: Network | undefined;
  let following: Promise<void> | undefined;

  const mirrorPorts = async (): Promise<void> => {
    const ports = (await listeningPorts(environment)).slice(0, MAX_PORTS);
    for (const [port, listener] of listeners) {
      if (ports.includes(port)) continue;
      listeners.delete(port);
      await listener?.close();
    }
    for (const port of ports.filter((one) => !listeners.has(one))) {
      listeners.set(port, undefined);
      const accept = (socket: Duplex): void => relay.accept(socket, port);
      // The probe's own proxy may be on this port, as for a package mirror on localhost.
      const listening = probeSandbox.provider.listen(probeSandbox.id, port, accept, { signal });
      listeners.set(
        port,
        await listening.catch((error) => (hasErrno(error, 'EADDRINUSE') ? undefined : Promise.reject(error))),
      );
    }
  };
  const follow = async (): Promise<void> => {
    while (await sleep(CHECK_EVERY_MS, true, { signal: over.signal }).catch(() => false))
      // Binding fails if the probe has started its own server on that port. The probe then keeps the port.
      await mirrorPorts().catch(() => {});
  };
  const close = async (): Promise<void> => {
    over.abort();
    await following;
    relay.close();
    await Promise.all([...listeners.values(), egressClient, proxyNetwork].map((part) => part?.close()));
  };

  try {
    // Without `binding`, the probe gets a proxy of its own, like a one-off sandbox, and not the environment's proxy.
    proxyNetwork = await networkFor(
      { ...step, request: { ...step.request, binding: undefined } },
      action,
      probeSandbox,
      by,
    );
    await mirrorPorts();
  } catch (error) {
    await close();
    throw error;
  }
  following = follow();
  return { setup: proxyNetwork.setup, close };
}

/** Lists the lowest ports first, so that the limit drops ephemeral ports, which are high. */
async function listeningPorts({ provider, id }: Sandbox): Promise<number[]> {
  const script = 'cat /proc/net/tcp*';
  const { stdout, finished } = await provider.tool(id, { script });
  const [table] = await Promise.all([printedBy(stdout).then(String), finished]);
  const ports = Array.from(table.matchAll(LISTENING), ([, hex]) => Number(`0x${hex}`));
  return [...new Set(ports)].filter((port) => port !== PROXY_PORT).sort((a, b) => a - b);
}
