import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import which from 'which';
import { isListening } from '../../../dist/local/ports.js';
import { reservePort } from '../ports.js';
import {
  eventually,
  findServer,
  mustRun,
  serverObstacle,
  startServer,
  temporaryFolder,
} from '../processes.js';

export const sshdObstacle = () => serverObstacle('openssh', 'sshd');

/**
 * OpenSSH's server, with an ordinary user `deploy` whose home is `home`. It has users and processes of its
 * own, so nothing that it runs can signal anything outside. The key `forced` may run only `forcedCommand`.
 */
export async function startSshd({ forcedCommand = 'true' } = {}) {
  const [folder, port, sshd] = [temporaryFolder('sshd'), await reservePort(), findServer('openssh', 'sshd')];
  const at = (name) => join(folder, name);
  const keygen = which.sync('ssh-keygen', { path: `${dirname(sshd)}:${process.env.PATH}` });
  const keys = {};
  for (const name of ['host', 'deploy', 'forced', 'stranger']) {
    await mustRun([keygen, '-q', '-t', 'ed25519', '-N', '', '-C', name, '-f', at(name)]);
    keys[name] = {
      secret: readFileSync(at(name), 'utf8'),
      open: readFileSync(at(`${name}.pub`), 'utf8').trim(),
    };
  }
  mkdirSync(at('home'));
  writeFileSync(at('authorized'), `${keys.deploy.open}\ncommand="${forcedCommand}" ${keys.forced.open}\n`);
  writeFileSync(at('passwd'), `deploy:*:1234:1234::${at('home')}:/bin/sh\n`);
  const config = {
    ...{
      ListenAddress: `127.0.0.1:${port}`,
      HostKey: at('host'),
      AuthorizedKeysFile: at('authorized'),
      PidFile: 'none',
    },
    SetEnv: `PATH=${at('home')}:/usr/bin:/bin`,
    StrictModes: 'no',
    PasswordAuthentication: 'no',
    KbdInteractiveAuthentication: 'no',
  };
  writeFileSync(
    at('config'),
    Object.entries(config)
      .map((pair) => `${pair.join(' ')}\n`)
      .join(''),
  );
  const asDeploy = 'mount --bind "$0" /etc/passwd && unshare --map-user=1234 --map-group=1234 "$@"';
  const server = startServer(
    [
      'unshare',
      '--map-root-user',
      '--pid',
      '--mount-proc',
      '--kill-child',
      'sh',
      '-c',
      asDeploy,
      at('passwd'),
      sshd,
      '-D',
      '-e',
      '-f',
      at('config'),
    ],
    at('log'),
  );
  await eventually('sshd', () => isListening(port));
  return {
    port,
    keys,
    home: at('home'),
    target: (more) => ({ ssh: `deploy@127.0.0.1:${port}`, hostKey: keys.host.open, ...more }),
    async stop() {
      await server.stop('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export const sshAction = (target, command) => ({ actionType: 'ssh', actionPayload: { target, command } });
