import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { DNS_PORT, type Endpoint, NAME_SERVER } from '../../../guest/network/endpoint.js';
import { type Argv, joinArgv } from '../../argv.js';
import { UTILITIES } from '../../host-paths.js';
import { onSystemPath } from '../programs.js';

export type Redirector = 'nft' | 'iptables';

/** Covers the addresses of names, and those that connections are redirected to. */
const OWN_RANGE = '127.128.0.0/9';
/** Where a connection arrives when it went to an address in `OWN_RANGE` and no other rule matched. */
export const CATCH_ALL_ADDRESS = '127.255.0.1';

interface Rule {
  protocol: 'tcp' | 'udp';
  addresses: string;
  port?: number;
  to: string;
}

const redirectors: Record<Redirector, { argv: Argv; script(rules: Rule[]): string[] }> = {
  nft: {
    argv: ['nft', '-f', '-'],
    script: (rules) => [
      'add table ip writ',
      'add chain ip writ output { type nat hook output priority -100; }',
      'flush chain ip writ output',
      ...rules.map(
        ({ protocol, addresses, port, to }) =>
          `add rule ip writ output ip daddr ${addresses} ${port ? `${protocol} dport ${port}` : `ip protocol ${protocol}`} dnat to ${to}`,
      ),
    ],
  },
  iptables: {
    argv: ['iptables-restore'],
    script: (rules) => [
      '*nat',
      ...rules.map(
        ({ protocol, addresses, port, to }) =>
          `-A OUTPUT -d ${addresses} -p ${protocol}${port ? ` --dport ${port}` : ''} -j DNAT --to-destination ${to}`,
      ),
      'COMMIT',
    ],
  },
};

/** Returns the installed program that the setting asks for, if any. */
export function findRedirector(setting: Redirector | 'auto' | 'none' = 'auto'): Redirector | undefined {
  return (['nft', 'iptables'] as const).find(
    (name) => [name, 'auto'].includes(setting) && onSystemPath(redirectors[name].argv[0]),
  );
}

/**
 * Gives each endpoint a loopback address of its own, to redirect its connections to. That address tells the
 * listener where a connection was going, since Node cannot read SO_ORIGINAL_DST. It also means that the
 * kernel never has to change a source port to keep two connections apart, and the source port identifies the
 * sender. The addresses are hashes, so that a new worker chooses the same ones.
 */
export function redirectAddresses(endpoints: Endpoint[]): Map<string, Endpoint> {
  const chosen = new Map<string, Endpoint>();
  for (const endpoint of endpoints) {
    for (let attempt = 0; ; attempt++) {
      const hash = createHash('sha256').update(`${endpoint.address}:${endpoint.port}:${attempt}`).digest();
      const address = `127.${129 + (hash.readUInt8(0) % 126)}.${hash.readUInt8(1)}.${hash.readUInt8(2)}`;
      if (chosen.has(address)) continue;
      chosen.set(address, endpoint);
      break;
    }
  }
  return chosen;
}

/**
 * Replaces the rules of a sandbox's network, so that DNS queries and the endpoints' connections all arrive at
 * `listenerPort`. Every other port then stays free for the workload's servers. `enter` is the command prefix that
 * runs a program in that network.
 */
export function redirect(
  enter: Argv,
  redirector: Redirector,
  endpoints: Map<string, Endpoint>,
  listenerPort: number,
): Promise<void> {
  const { argv, script } = redirectors[redirector];
  const to = (address: string): string => `${address}:${listenerPort}`;
  const rules: Rule[] = [
    { protocol: 'udp', addresses: NAME_SERVER, port: DNS_PORT, to: to(NAME_SERVER) },
    ...[...endpoints].map(
      ([own, { address, port }]): Rule => ({ protocol: 'tcp', addresses: address, port, to: to(own) }),
    ),
    { protocol: 'tcp', addresses: OWN_RANGE, to: to(CATCH_ALL_ADDRESS) },
  ];
  return runScript(joinArgv(enter, argv), script(rules));
}

/** Makes addresses outside 127.0.0.0/8 part of a sandbox's loopback. Does nothing on a host without `ip`. */
export async function routeToLoopback(enter: Argv, addresses: string[]): Promise<void> {
  if (addresses.length === 0 || !onSystemPath('ip')) return;
  const lines = addresses.map((address) => `route replace local ${address} dev lo src 127.0.0.1`);
  await runScript(joinArgv(enter, ['ip', '-batch', '-']), lines);
}

async function runScript([program, ...args]: Argv, lines: string[]): Promise<void> {
  // The script goes through `cat`, because nft refuses to read from a socket, which is what Node gives a child.
  const running = promisify(execFile)('sh', ['-c', 'cat | "$@"', 'sh', program, ...args], {
    env: { PATH: UTILITIES },
  });
  running.child.stdin?.on('error', () => {}).end(`${lines.join('\n')}\n`);
  await running;
}
