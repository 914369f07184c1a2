import { connect } from 'node:net';

/**
 * Carries each connection of `server` to an address. A listening socket stays in the network namespace where it was
 * made, so a process that was handed one joins two namespaces.
 */
export function relay(server, host, port) {
  server.on('connection', (near) => {
    near.allowHalfOpen = true;
    const far = connect({ host, port, allowHalfOpen: true, noDelay: true });
    near.setNoDelay().pipe(far).pipe(near);
    near.on('error', () => far.destroy());
    far.on('error', () => near.destroy());
  });
}
