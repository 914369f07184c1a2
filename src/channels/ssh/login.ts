import { createHash } from 'node:crypto';
import type { Socket } from 'node:net';
import ssh2 from 'ssh2';
import { WritError } from '../../shared/errors.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { RemoteContext } from '../channel.js';
import { TransientError } from '../common/remote/send-attempt.js';
import type { TargetDestination } from '../define-action.js';

export type SshContext = RemoteContext<TargetDestination<TargetOf<'ssh'>>>;

const KEEPALIVE_EVERY_MS = 10_000;
const LOGIN_WITHIN_MS = 30_000;

export interface Login {
  client: ssh2.Client;
  isOpenSsh: boolean;
}

/** Logs in from the worker. The private key is used only after the host has shown the pinned host key. */
export async function logIn(
  socket: Socket,
  target: TargetOf<'ssh'>,
  context: SshContext,
  signal: AbortSignal,
): Promise<Login> {
  const { egressClient, destination } = context;
  const { ssh, hostKey } = target;
  const privateKey = (await egressClient.reveal(target.key)).replaceAll('\r\n', '\n');
  const passphrase = target.passphrase && (await egressClient.reveal(target.passphrase));
  if (ssh2.utils.parseKey(privateKey, passphrase) instanceof Error) {
    throw new WritError(
      'invalid_config',
      `The key of ${destination.name} is not a private key in OpenSSH's or PEM format, or needs a passphrase. Set it again.`,
    );
  }
  signal.throwIfAborted();
  let presentedKey: Buffer | undefined;
  let isOpenSsh = false;
  const client = new ssh2.Client();
  return new Promise((resolve, reject) => {
    signal.addEventListener('abort', () => reject(signal.reason));
    const refuse = (error: Error & { level?: string }): void => {
      const isOtherHost = presentedKey
        ? presentedKey.toString('base64') !== hostKey.base64
        : /no matching host key/.test(error.message);
      if (isOtherHost) reject(mismatch(destination.name, presentedKey));
      else
        reject(
          error.level === 'client-authentication'
            ? new Error(`The host did not accept the key for ${ssh.user}`)
            : new TransientError(error.message),
        );
    };
    client
      .on('error', refuse)
      .on('close', () => refuse(new Error('It closed the connection')))
      .on('ready', () => resolve({ client, isOpenSsh }))
      .connect({
        sock: socket,
        username: ssh.user,
        privateKey,
        passphrase,
        algorithms: {
          serverHostKey:
            hostKey.type === 'ssh-rsa' ? ['rsa-sha2-512', 'rsa-sha2-256'] : [hostKey.type as 'ssh-ed25519'],
        },
        hostVerifier: (key: Buffer): boolean => {
          presentedKey = key;
          return key.toString('base64') === hostKey.base64;
        },
        readyTimeout: LOGIN_WITHIN_MS,
        keepaliveInterval: KEEPALIVE_EVERY_MS,
      });
    socket.once('data', (greeting: Buffer) => {
      isOpenSsh = greeting.includes('SSH-2.0-OpenSSH_');
    });
  });
}

function mismatch(name: string, presentedKey: Buffer | undefined): WritError {
  const fingerprint =
    presentedKey && createHash('sha256').update(presentedKey).digest('base64').replace(/=+$/, '');
  return new WritError(
    'host_key_mismatch',
    `${name} showed ${presentedKey ? `the key SHA256:${fingerprint}` : 'no key of that type'}, and not its hostKey, so nothing was sent. If the host's key has changed, update writ.yaml.`,
  );
}
