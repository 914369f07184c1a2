// Preloaded into each Node process of a container that has a network, to make Node use the proxy: a container has no
// name server that would lead it there. This is a convenience: security does not depend on it.

import http = require('node:http');
import https = require('node:https');
import net = require('node:net');
import process = require('node:process');
import tls = require('node:tls');

type Done = (error: Error | null, socket?: net.Socket) => void;
type Options = tls.ConnectionOptions & { host: string; port: number | string };

/** Sends `http`, `https` and `fetch` through the proxy, which Node does by itself only from version 22.21. */
function useProxy(): void {
  function proxyFor(host?: string | null): URL | undefined {
    const { HTTPS_PROXY, NO_PROXY } = process.env;
    const isExempt = NO_PROXY?.split(',').some((name) => name === host);
    return HTTPS_PROXY && !isExempt ? new URL(HTTPS_PROXY) : undefined;
  }

  function open(options: Options, isSecure: boolean, done: Done): void {
    const host = options.host.replace(/^\[|\]$/g, '');
    const path = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
    const secured = (socket: net.Socket): net.Socket =>
      isSecure
        ? tls.connect({
            ...options,
            socket,
            host,
            servername: options.servername || (net.isIP(host) ? undefined : host),
          })
        : socket;
    const proxy = proxyFor(host);
    if (!proxy || path === proxy.host) {
      const socket = net.connect(Number(options.port), host).once('error', done);
      socket.once('connect', () => done(null, secured(socket.off('error', done))));
      return;
    }
    http
      .request({
        method: 'CONNECT',
        path,
        headers: proxy.password
          ? { 'proxy-authorization': `Basic ${btoa(`${proxy.username}:${proxy.password}`)}` }
          : {},
        createConnection: () => net.connect(Number(proxy.port), proxy.hostname),
      })
      .once('error', done)
      .once('connect', ({ statusCode }, socket, head) => {
        if (statusCode === 200) return done(null, secured(socket));
        socket.destroy();
        done(new Error(head.toString().trim() || `The proxy answered ${statusCode}`));
      })
      .end();
  }

  for (const agent of [http.globalAgent, https.globalAgent]) {
    const createConnection = agent.createConnection.bind(agent);
    agent.createConnection = (options, done) => {
      if (options.socketPath || !proxyFor(options.host)) return createConnection(options, done);
      open(options as Options, agent === https.globalAgent, done as Done);
      return undefined;
    };
  }

  const { fetch } = globalThis;
  if (!fetch) return;
  // Loading fetch's implementation takes 30 ms, so the dispatcher is replaced only at the first call.
  let isReady = false;
  globalThis.fetch = (input, init) => {
    if (!isReady) {
      isReady = true;
      new Headers();
      const dispatchers = globalThis as unknown as Record<symbol, object>;
      const key = Symbol.for('undici.globalDispatcher.1');
      const Agent = dispatchers[key]?.constructor as new (options: object) => object;
      const connect = ({ hostname, port, protocol }: URL, done: Done): void =>
        open(
          { host: hostname, port: Number(port) || (protocol === 'https:' ? 443 : 80) },
          protocol === 'https:',
          done,
        );
      if (Agent.name === 'Agent') dispatchers[key] = new Agent({ connect });
    }
    return fetch(input, init);
  };
}

/**
 * Hides the warning that Node 22 prints about its proxy support, which would appear in each command's stderr.
 */
function suppressProxyWarning(): void {
  const listeners = process.listeners('warning');
  process.removeAllListeners('warning').on('warning', (warning: NodeJS.ErrnoException) => {
    if (warning.code !== 'UNDICI-EHPA') for (const listener of listeners) listener(warning);
  });
}

/**
 * Makes npm obey its `noproxy` option. npm instead reads the last variable named NO_PROXY in any letter case,
 * so this appends one spelled `No_Proxy`, which no other tool reads.
 */
function applyNoProxyOfNpm(value: string): void {
  delete process.env.No_Proxy;
  process.env.No_Proxy = value;
}

const { npm_config_noproxy, HTTPS_PROXY, NODE_USE_ENV_PROXY } = process.env;
// Node's built-in proxy support reads HTTPS_PROXY once, at start-up. An interpreter gets a new proxy password
// for each code cell, so it runs without NODE_USE_ENV_PROXY and uses `useProxy` instead.
if (!NODE_USE_ENV_PROXY) useProxy();
else if (process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) suppressProxyWarning();
else if (HTTPS_PROXY) useProxy();
if (npm_config_noproxy) applyNoProxyOfNpm(npm_config_noproxy);
