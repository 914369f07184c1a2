import { WritClient } from '../client/client.js';
import { locateHome } from '../config/home.js';
import { stackStatus, standaloneGateway } from '../local/status.js';
import { WritError } from '../shared/errors.js';

const REMOTE_RETRY_MS = 15_000;

export interface CommonOptions {
  tenant?: string;
  json?: boolean;
}

/** Connects to the gateway at WRIT_URL if that is set, or else to the gateway that runs in $WRIT_HOME. */
export async function connect({ tenant }: CommonOptions, { startIfDown = false } = {}): Promise<WritClient> {
  const { WRIT_URL: url } = process.env;
  const token = process.env.WRIT_TOKEN?.trim() || undefined;
  if (token && !/^[!-~]+$/.test(token)) {
    throw new WritError(
      'invalid_config',
      'WRIT_TOKEN is not a token. Set it to what `writ token create` printed.',
    );
  }
  if (url) {
    if (!/^https?:\/\//.test(url) || !URL.canParse(url)) {
      throw new WritError(
        'invalid_config',
        `WRIT_URL is "${url}". Set it to an http:// or https:// address.`,
      );
    }
    if (!token) throw new WritError('invalid_config', 'WRIT_URL is set, but WRIT_TOKEN is not. Set both.');
    return new WritClient({ url, token, tenant, patienceMs: REMOTE_RETRY_MS });
  }

  const home = locateHome();
  let stack = stackStatus(home);
  const gateway = stack ? undefined : standaloneGateway(home);
  if (gateway)
    return new WritClient({
      url: gateway.url,
      token: token ?? gateway.token,
      tenant,
      patienceMs: REMOTE_RETRY_MS,
    });
  if (startIfDown && !stack?.pids.keeper) {
    const { startWithNotices } = await import('./start-stack.js');
    stack = await startWithNotices(home);
  }
  if (!stack) throw notRunning();
  return new WritClient({ url: stack.url, token: token ?? stack.token, tenant });
}

export function notRunning(): WritError {
  return new WritError('gateway_unreachable', 'Writ is not running. Start it with `writ up`.');
}
