import { once } from 'node:events';
import type { Socket } from 'node:net';
import { type Browser, type ConnectOverCDPTransport, chromium } from 'playwright-core';
import { WebSocket } from 'ws';
import { PROXY_URL } from '../../egress/client-setup.js';
import { beginningOf } from '../../sandboxes/output/output.js';
import type { Program } from '../../sandboxes/process-spec.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import type { SandboxProcess } from '../../sandboxes/sandbox-process.js';
import { CHROMIUM_NAMES } from '../../shared/defaults.js';
import { WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { poll } from '../../shared/poll.js';
import { oneLine } from '../../shared/text.js';

export const VIEWPORT = { width: 1280, height: 800 };
const DEBUGGING_PORT = 9222;
/** The address for Google services that no flag disables. Chromium refuses to connect to port 1. */
const UNREACHABLE_URL = 'http://localhost:1/';

const DISABLED_FEATURES = [
  'AimEnabled',
  'AutofillServerCommunication',
  'HttpsFirstBalancedModeAutoEnable',
  'HttpsUpgrades',
  'MediaRouter',
  'NetworkTimeServiceQuerying',
  'OptimizationHints',
  'PasswordLeakDetection',
  'PreconnectToSearch',
  'Prerender2',
  'SpareRendererForSitePerProcess',
  'Translate',
  'WebUIOmniboxPopup',
  'WebUIOmniboxAimPopup',
  'InitialWebUI',
];

const FLAGS = [
  '--headless',
  // Chromium's own sandbox needs user namespaces, which Writ's sandbox denies.
  '--no-sandbox',
  '--no-zygote',
  `--remote-debugging-port=${DEBUGGING_PORT}`,
  `--proxy-server=${PROXY_URL}`,
  // Send loopback traffic through the proxy too, so that no page can reach the debugging port.
  '--proxy-bypass-list=<-loopback>',
  '--force-webrtc-ip-handling-policy=disable_non_proxied_udp',
  // Chromium talks only to Writ's proxy, which terminates TLS and verifies the real server's certificate.
  '--ignore-certificate-errors',
  '--disable-auto-reload',
  '--disable-back-forward-cache',
  '--disable-gpu',
  '--disable-software-rasterizer',
  '--disable-dev-shm-usage',
  '--disable-crash-reporter',
  '--disable-breakpad',
  '--disable-background-timer-throttling',
  '--disable-renderer-backgrounding',
  '--password-store=basic',
  '--log-level=3',
  // Turn off background requests: they would be reported as blocked or, worse, be allowed.
  '--no-first-run',
  '--no-pings',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-component-extensions-with-background-pages',
  '--disable-default-apps',
  '--disable-extensions',
  '--disable-sync',
  '--disable-client-side-phishing-detection',
  '--disable-domain-reliability',
  '--disable-field-trial-config',
  ...['gaia-url', 'gcm-checkin-url', 'gcm-registration-url', 'gcm-mcs-endpoint'].map(
    (flag) => `--${flag}=${UNREACHABLE_URL}`,
  ),
  `--component-updater=url-source=${UNREACHABLE_URL}`,
  `--disable-features=${DISABLED_FEATURES.join(',')}`,
];

/** Background services that only a preference, not a flag, can turn off. */
const PREFERENCES = {
  alternate_error_pages: { enabled: false },
  autofill: { credit_card_enabled: false, profile_enabled: false },
  browser: { enable_spellchecking: false },
  credentials_enable_service: false,
  profile: { password_manager_leak_detection: false },
  safebrowsing: { enabled: false },
  search: { suggest_enabled: false },
  translate: { enabled: false },
};

/**
 * The command that starts Chromium. It empties the data folder first, so no earlier user's session remains.
 */
export function programFor(configured?: string): Program {
  const script = `for program in "$1" ${configured ? '' : CHROMIUM_NAMES.join(' ')}; do command -v "$program" >/dev/null && break; done
rm -rf /tmp/browser && mkdir -p /tmp/browser/data/Default && printf %s "$2" >/tmp/browser/data/Default/Preferences || exit
shift 2; exec "$program" --user-data-dir=/tmp/browser/data "$@"`;
  return {
    argv: ['sh', '-c', script, 'sh', configured ?? '', JSON.stringify(PREFERENCES), ...FLAGS, 'about:blank'],
  };
}

/**
 * Waits for the debugging port, and connects through the provider because the sandbox has no host network.
 */
export async function connectTo(
  { provider, id }: Sandbox,
  attached: SandboxProcess,
  signal: AbortSignal,
): Promise<Browser> {
  const readStderr = (): Promise<string> => beginningOf(attached.output('stderr'));
  const found = await poll(
    async () =>
      /listening on ws:\/\/[^/]+(\/\S+)\n/.exec(await readStderr())?.[1] ?? (await attached.hasEnded()),
    signal,
  );
  if (found === true)
    throw new WritError(
      'provision_failed',
      `Chromium did not start (${oneLine(await readStderr(), 300)}). Install it on the host, or set browser.program or browser.image in writ.yaml.`,
    );
  const connection = (await provider.dial(id, DEBUGGING_PORT)) as Socket;
  const socket = new WebSocket(`ws://127.0.0.1:${DEBUGGING_PORT}${found}`, {
    createConnection: () => connection,
    perMessageDeflate: false,
    // Playwright must handle each message before the next arrives, or it misses a new tab's first page.
    allowSynchronousEvents: false,
    maxPayload: limits.messageBytes,
  });
  const transport: ConnectOverCDPTransport = {
    send: (message) => socket.send(JSON.stringify(message)),
    close: () => socket.terminate(),
  };
  socket.on('error', () => {}).on('close', () => transport.onclose?.());
  socket.on('message', (data) => {
    try {
      transport.onmessage?.(JSON.parse(String(data)));
    } catch {
      // A malformed message from the browser must not crash the worker.
      socket.terminate();
    }
  });
  await once(socket, 'open', { signal });
  return chromium.connectOverCDP(transport);
}
