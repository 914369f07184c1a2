import { cpSync, existsSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { loadConfig } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { findServer, mustRun, ROOT, run, serverObstacle, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const HOSTS = ['host-1', 'host-2'];
const WRIT = ['gateway', 'control', ...HOSTS];

describeUnless(serverObstacle('docker-compose', 'docker-compose'), 'docker-compose.yml', () => {
  let folder;
  let passwords;
  let services;

  const makeEnv = () => [join(folder, 'deploy', 'make-env.sh')];
  const compose = () => [findServer('docker-compose', 'docker-compose'), 'config', '--format', 'json'];
  // `config` needs no engine, and gets neither this machine's nor any of its variables.
  const isolated = (env) => ({
    cwd: folder,
    env: { HOME: folder, DOCKER_HOST: `unix://${join(folder, 'none.sock')}`, ...env },
  });
  const namesOf = (matches) => Object.keys(services).filter((name) => matches(services[name]));
  const mountOf = (name, path) =>
    services[name].volumes?.findLast(({ target }) => `${path}/`.startsWith(`${target}/`));

  beforeAll(async () => {
    folder = temporaryFolder('compose');
    for (const path of ['docker-compose.yml', 'Dockerfile', 'deploy'])
      cpSync(join(ROOT, path), join(folder, path), { recursive: true });
    await mustRun(makeEnv());
    const lines = readFileSync(join(folder, '.env'), 'utf8').trim().split('\n');
    passwords = Object.fromEntries(lines.map((line) => line.split('=')));
    ({ services } = JSON.parse(await mustRun(compose(), isolated())));
  });
  afterEach(() => vi.unstubAllEnvs());
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  test('the passwords are random, private, and never overwritten', async () => {
    const file = join(folder, '.env');
    const before = readFileSync(file, 'utf8');
    for (const value of Object.values(passwords)) expect(value).toMatch(/^[0-9a-f]{48}$/);
    expect(new Set(Object.values(passwords)).size).toBe(5);
    expect(statSync(file).mode & 0o777).toBe(0o600);
    expect(await run(makeEnv())).toMatchObject({ code: 1, stderr: expect.stringContaining('.env exists') });
    expect(readFileSync(file, 'utf8')).toBe(before);
  });

  test('no password has a default', async () => {
    const [program, ...args] = compose();
    for (const name of Object.keys(passwords)) {
      const { [name]: _, ...others } = passwords;
      const { code, stderr } = await run([program, '--env-file', '/dev/null', ...args], isolated(others));
      expect(code).not.toBe(0);
      expect(stderr).toMatch(new RegExp(`${name}.*run deploy/make-env.sh`));
    }
    const given = Object.values(services)
      .flatMap(({ environment = {} }) => Object.entries(environment))
      .filter(([name]) => /PASSWORD|PWD|KEY/.test(name));
    expect(new Set(given.map(([, value]) => value))).toEqual(new Set(Object.values(passwords)));
  });

  test('every image is pinned', () => {
    const dockerfile = readFileSync(join(folder, 'Dockerfile'), 'utf8');
    const captures = (pattern) => [...dockerfile.matchAll(pattern)].map(([, name]) => name);
    const stages = captures(/^FROM \S+ AS (\S+)/gm);
    const bases = captures(/^FROM (\S+)/gm).filter((name) => !stages.includes(name));
    expect(bases).not.toEqual([]);
    expect(namesOf(({ image }) => !image).sort()).toEqual(WRIT.toSorted());
    for (const image of [...bases, ...Object.values(services).flatMap(({ image }) => image ?? [])])
      expect(image).toMatch(/^[a-z/-]+:\d+\.\d+/);
  });

  test('only the gateway and the UI are published, and on loopback', () => {
    expect(namesOf(({ ports, network_mode }) => ports || network_mode)).toEqual(['gateway', 'temporal-ui']);
    for (const port of Object.values(services).flatMap(({ ports = [] }) => ports))
      expect(port.host_ip).toBe('127.0.0.1');
  });

  test('a service is waited for until it is healthy, and a job until it has succeeded', () => {
    const jobs = namesOf(({ restart }) => !restart);
    expect(jobs).toEqual(['s3-bucket', 'temporal-namespace', 'temporal-schema']);
    expect(namesOf(({ healthcheck }) => !healthcheck?.test)).toEqual(jobs);
    const waits = Object.values(services).flatMap(({ depends_on = {} }) => Object.entries(depends_on));
    for (const [name, { condition }] of waits)
      expect(condition).toBe(jobs.includes(name) ? 'service_completed_successfully' : 'service_healthy');
    for (const name of ['control', ...HOSTS]) expect(services[name].depends_on).toHaveProperty('gateway');
  });

  test('each Writ process has a home of its own, and no privilege', () => {
    expect(new Set(WRIT.map((name) => mountOf(name, '/var/lib/writ').source)).size).toBe(WRIT.length);
    for (const name of WRIT) expect(services[name].cap_drop).toEqual(['ALL']);
    expect(namesOf(({ privileged, cap_add }) => privileged || cap_add)).toEqual([]);
    expect(namesOf(({ security_opt }) => /unconfined/.test(security_opt))).toEqual(HOSTS);
  });

  test('all that is mounted from the machine is a part of deploy/, read-only', () => {
    const mounts = Object.values(services).flatMap(({ volumes = [] }) => volumes);
    for (const { source, read_only } of mounts.filter(({ type }) => type === 'bind')) {
      expect(source).toContain(join(folder, 'deploy'));
      expect([existsSync(source), read_only]).toEqual([true, true]);
    }
  });

  test('only the gateway can write keys, and hosts lack the audit key', () => {
    const { secrets, temporal, audit } = parse(readFileSync(join(folder, 'deploy', 'writ.yaml'), 'utf8'));
    const accessTo = ({ keyFile }) => {
      const { source } = mountOf('gateway', keyFile);
      const mounts = Object.entries(services).flatMap(([name, { volumes = [] }]) =>
        volumes.filter((mount) => mount.source === source).map((mount) => [name, mount]),
      );
      for (const [name, mount] of mounts) expect(mountOf(name, keyFile)).toBe(mount);
      return Object.fromEntries(mounts.map(([name, { read_only }]) => [name, read_only ? 'read' : 'write']));
    };
    const everyone = { gateway: 'write', control: 'read', 'host-1': 'read', 'host-2': 'read' };
    expect(accessTo(secrets)).toEqual(everyone);
    expect(accessTo(temporal)).toEqual(everyone);
    expect(accessTo(audit)).toEqual({ gateway: 'write', control: 'read' });
  });

  test.each(WRIT)('writ.yaml loads with the variables of %s', (name) => {
    for (const [variable, value] of Object.entries(services[name].environment)) vi.stubEnv(variable, value);
    expect(mountOf(name, '/var/lib/writ/writ.yaml').source).toBe(join(folder, 'deploy', 'writ.yaml'));
    expect(loadConfig(locateHome(join(folder, 'deploy')))).toMatchObject({
      gateway: { port: services.gateway.ports[0].target },
      temporal: { namespace: services['temporal-namespace'].environment.TEMPORAL_NAMESPACE, encrypt: true },
    });
  });
});
