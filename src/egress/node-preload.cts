// Loaded into each Node process of a sandbox that has a network. It is a convenience, and no part of
// the boundary.

import http = require('node:http');
import https = require('node:https');
import net = require('node:net');
import process = require('node:process');
import tls = require('node:tls');

type Done = (error: Error | null, socket?: net.Socket) => void;
type Options = tls.ConnectionOptions & { host: string; port: number | string };

/** Node learnt to use a proxy only in version 22.21. */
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
  // Loading the code behind fetch takes 30 ms, so it waits for the first call.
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

/** Node 22 warns of its own proxy support in every process, which would litter each command's stderr. */
function hushProxyWarning(): void {
  const listeners = process.listeners('warning');
  process.removeAllListeners('warning').on('warning', (warning: NodeJS.ErrnoException) => {
    if (warning.code !== 'UNDICI-EHPA') for (const listener of listeners) listener(warning);
  });
}

/** npm's switch for install scripts also skips the project's own `pretest`, which could turn a failure into a pass. */
function keepOwnScripts(): void {
  const [, program, ...args] = process.argv;
  const takesValue = /^(-w|--workspace|-C|--prefix|--loglevel)$/;
  const command = args.find((word, at) => !word.startsWith('-') && !args[at - 1]?.match(takesValue));
  const runsOwnScript =
    program?.match(/\/npm(-cli\.js)?$/) && command?.match(/^(run|run-script|t|tst|test|start|stop|restart)$/);
  // An install within such a script is a new process, and so gets the switch back.
  if (runsOwnScript) delete process.env.npm_config_ignore_scripts;
  else process.env.npm_config_ignore_scripts ??= 'true';
}

/**
 * Yarn 1 obeys only YARN_IGNORE_SCRIPTS, at which Yarn 3 stops with an error, and one command may start either.
 * Yarn 1 alone also reads the variables that `process.env` inherits.
 */
function stopScriptsOfYarn1(): void {
  if (!process.argv[1]?.match(/\/(yarn|corepack)[^/]*$/)) return;
  delete process.env.YARN_IGNORE_SCRIPTS;
  Object.setPrototypeOf(process.env, { YARN_IGNORE_SCRIPTS: 'true' });
}

/** npm ignores its own `noproxy`, and obeys the last variable that spells NO_PROXY in any case. No other tool reads this one. */
function applyNoProxyOfNpm(value: string): void {
  delete process.env.No_Proxy;
  process.env.No_Proxy = value;
}

const { npm_config_noproxy, HTTPS_PROXY, NODE_USE_ENV_PROXY, WRIT_INSTALL_SCRIPTS } = process.env;
// Node reads the proxy once, at its start. An interpreter has another for each cell.
if (!NODE_USE_ENV_PROXY) useProxy();
else if (process.allowedNodeEnvironmentFlags.has('--use-env-proxy')) hushProxyWarning();
else if (HTTPS_PROXY) useProxy();
if (npm_config_noproxy) applyNoProxyOfNpm(npm_config_noproxy);
if (WRIT_INSTALL_SCRIPTS === 'off') {
  keepOwnScripts();
  stopScriptsOfYarn1();
}
