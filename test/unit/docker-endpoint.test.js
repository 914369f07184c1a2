import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer as createHttpsServer } from 'node:https';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { attach, connect } from '../../dist/sandboxes/docker/engine.js';
import { inspectEngine } from '../../dist/sandboxes/docker/inspect-engine.js';
import { withPinnedEngine } from '../../dist/sandboxes/docker/pinned-driver.js';
import { createSandboxHost } from '../../dist/workers/sandbox-host.js';
import { makeCertificates, onLoopback } from '../support/network/sites.js';
import { temporaryFolder } from '../support/processes.js';

let folder;
const setVariables = (variables) => {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
};
beforeEach(() => {
  folder = temporaryFolder('docker-config');
  const unset = ['HOST', 'CONTEXT', 'CONFIG', 'CERT_PATH', 'TLS', 'TLS_VERIFY'].map((name) => [
    `DOCKER_${name}`,
  ]);
  setVariables({ ...Object.fromEntries(unset), HOME: folder, WRIT_HOME: folder });
});
afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(folder, { recursive: true });
});

/** Writes what `docker context create` and `docker context use` write. Gives the folder for TLS files. */
function useContext(name, endpoint, root = join(folder, '.docker')) {
  const id = createHash('sha256').update(name).digest('hex');
  mkdirSync(join(root, 'contexts/meta', id), { recursive: true });
  const metadata = { Name: name, Metadata: {}, Endpoints: { docker: { SkipTLSVerify: false, ...endpoint } } };
  writeFileSync(join(root, 'contexts/meta', id, 'meta.json'), JSON.stringify(metadata));
  writeFileSync(join(root, 'config.json'), JSON.stringify({ auths: {}, currentContext: name }));
  return join(root, 'contexts/tls', id, 'docker');
}

const settings = (docker) => configSchema(locateHome()).parse({ sandbox: { docker } }).sandbox.docker;

describe("Docker's endpoint", () => {
  const socket = (name) => `unix://${folder}/${name}.sock`;

  test('comes from writ.yaml, DOCKER_HOST, DOCKER_CONTEXT or the current context, in that order', () => {
    useContext('named', { Host: socket('named') });
    useContext('current', { Host: socket('current') });
    expect(settings().host).toBe(socket('current'));
    setVariables({ DOCKER_CONTEXT: 'named' });
    expect(settings().host).toBe(socket('named'));
    setVariables({ DOCKER_HOST: socket('variable') });
    expect(settings().host).toBe(socket('variable'));
    expect(settings({ host: socket('configured') }).host).toBe(socket('configured'));
  });

  test('stays with the engine that has live sandboxes, unless another is named', async () => {
    const home = locateHome();
    const stateFolder = join(home.sandboxes, 'docker');
    const open = () => createSandboxHost(home, configSchema(home).parse({}), 'host').provider('docker');
    const complaint = async () => (await (await open()).diagnose()).problems[0].message;
    useContext('first', { Host: socket('first') });
    // No engine answers, so the sandbox is left half built.
    await expect((await open()).create('box', {})).rejects.toThrow(socket('first'));
    for (const Host of [socket('second'), 'ssh://engine.test']) {
      useContext('second', { Host });
      expect(await complaint()).toContain(socket('first'));
    }
    setVariables({ DOCKER_HOST: socket('variable') });
    expect(await complaint()).toContain(socket('variable'));
    setVariables({ DOCKER_HOST: undefined });
    useContext('third', { Host: socket('third') });
    rmSync(join(stateFolder, 'live/box'), { recursive: true });
    expect(await complaint()).toContain(socket('third'));
  });

  test('is the usual socket for the sandboxes of a release that recorded no engine', () => {
    useContext('current', { Host: socket('current') });
    mkdirSync(join(folder, 'live/box'), { recursive: true });
    expect(withPinnedEngine({ ...settings(), stateFolder: folder }).host).toBe('unix:///var/run/docker.sock');
  });

  test('is looked up in DOCKER_CONFIG', () => {
    useContext('usual', { Host: socket('usual') });
    useContext('moved', { Host: socket('moved') }, join(folder, 'elsewhere'));
    setVariables({ DOCKER_CONFIG: join(folder, 'elsewhere') });
    expect(settings().host).toBe(socket('moved'));
  });

  test('of the context "default" is the usual socket', () => {
    useContext('current', { Host: socket('current') });
    setVariables({ DOCKER_CONTEXT: 'default' });
    expect(settings().host).toBe('unix:///var/run/docker.sock');
  });

  test('in DOCKER_HOST may leave out its port, and DOCKER_TLS_VERIFY turns TLS on', () => {
    setVariables({ DOCKER_HOST: 'engine.test' });
    expect(settings()).toMatchObject({ host: 'tcp://engine.test:2375', certPath: undefined });
    setVariables({ DOCKER_TLS_VERIFY: '1' });
    expect(settings()).toMatchObject({ host: 'tcp://engine.test:2376', certPath: join(folder, '.docker') });
  });

  test("is reached with its context's certificates", async () => {
    const tls = makeCertificates(folder, ['localhost']);
    const options = { ...tls, ca: readFileSync(tls.caFile), requestCert: true, rejectUnauthorized: true };
    const engine = await onLoopback(createHttpsServer(options, (_, response) => response.end('OK')));
    onTestFinished(engine.stop);
    const tlsFolder = useContext('secure', { Host: `tcp://localhost:${engine.port}` });
    mkdirSync(tlsFolder, { recursive: true });
    copyFileSync(tls.caFile, join(tlsFolder, 'ca.pem'));
    for (const name of ['cert', 'key']) writeFileSync(join(tlsFolder, `${name}.pem`), tls[name]);
    expect(String(await connect(settings()).ping())).toBe('OK');
    rmSync(join(tlsFolder, 'ca.pem'));
    await expect(connect(settings()).ping()).rejects.toThrow(/certificate/);
  });

  test.each([
    [() => useContext('far', { Host: 'ssh://me@engine.test' }), 'context "far" names ssh://engine.test, and'],
    [() => useContext('lax', { Host: 'tcp://engine.test:2376', SkipTLSVerify: true }), 'has skip-tls-verify'],
    [() => setVariables({ DOCKER_HOST: 'ssh://engine.test' }), 'DOCKER_HOST names ssh://engine.test, and'],
    [() => setVariables({ DOCKER_CONTEXT: 'gone' }), 'context "gone" does not exist'],
    [
      () => {
        setVariables({ DOCKER_CONFIG: folder });
        writeFileSync(join(folder, 'config.json'), '{"auths": secret');
      },
      "config.json is not in Docker's format",
    ],
  ])('that Writ cannot use is named, and no other takes its place (%#)', async (arrange, cause) => {
    arrange();
    expect(settings().host).toBeUndefined();
    expect(await inspectEngine(settings())).toMatchObject({
      message: expect.stringContaining(cause),
      remedy: expect.stringContaining('sandbox.docker.host'),
    });
  });
});

test.each([true, false])(
  'an attach with stdin: %s sends an engine nothing after its headers',
  async (stdin) => {
    let received = '';
    // As Podman does, this engine takes all that follows the headers for stdin.
    const engine = createServer({ allowHalfOpen: true }, (socket) => {
      socket.on('data', (bytes) => {
        received += bytes;
      });
      socket.once('data', () =>
        socket.write('HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n'),
      );
      socket.on('end', () => socket.end(received.slice(received.indexOf('\r\n\r\n') + 4)));
    });
    await once(engine.listen(join(folder, 'engine.sock')), 'listening');
    onTestFinished(() => void engine.close());
    const container = connect({ host: `unix://${folder}/engine.sock` }).getContainer('box');
    expect(await text((await attach(container, { stdin })).end('typed'))).toBe('typed');
    expect(received).toContain(
      `POST /containers/box/attach?stream=true&stdin=${stdin}&stdout=true&stderr=true `,
    );
  },
);
