import { createHash } from 'node:crypto';
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { composeObstacle, documented, startProject } from './project.js';

const obstacle = composeObstacle();
if (obstacle) throw new Error(`The Compose test ${obstacle}`);

let project;
let firstOutput;
const sh = (script) => project.sh(script);
const json = async (script) => JSON.parse(await sh(script));

beforeAll(async () => {
  project = await startProject();
  firstOutput = await sh(documented('make-env.sh'));
  const [url, token] = (await sh(`${documented('WRIT_TOKEN')}echo $WRIT_URL $WRIT_TOKEN`)).trim().split(' ');
  Object.assign(project.env, { WRIT_URL: url, WRIT_TOKEN: token });
});
afterAll(() => project?.stop());

const hasBegun = (id) =>
  eventually(`${id} to begin`, async () =>
    (await project.attempt(`writ logs ${id}`)).stdout.includes('began'),
  );

async function hostOfEnvironment() {
  return (await json('writ host ls')).find(({ environments }) => environments > 0);
}

/** Runs `restart`, and waits until a new worker has registered on every host. */
async function restartHosts(restart) {
  const before = (await json('writ host ls')).map(({ startedAt }) => startedAt);
  await sh(restart);
  await eventually('the new host workers', async () => {
    const { code, stdout } = await project.attempt('writ host ls');
    return code === 0 && JSON.parse(stdout).every(({ startedAt }) => !before.includes(startedAt));
  });
}

test('the first commands start two hosts, and run a command in a sandbox', () => {
  const [hosts, uname] = firstOutput.trim().split('\n').slice(-2);
  expect(Object.fromEntries(JSON.parse(hosts).map(({ name, state }) => [name, state]))).toEqual({
    'host-1': 'up',
    'host-2': 'up',
  });
  expect(uname).toMatch(/^Linux writ /);
});

test("a host's doctor finds nothing broken, and the demo verifies a fix", async () => {
  const report = await sh(documented('writ doctor'));
  expect(report).toContain('memoryMb by watchdog');
  expect(report).not.toMatch(/✗|reserved in a sandbox/);
  expect(await sh('docker compose exec gateway writ demo')).toContain(
    '+  return sum - (sum * percent) / 100;',
  );
});

test('an artifact is stored in S3, and the audit log verifies', async () => {
  await sh(`writ run --id saved --collect out -- 'python3 -c "print(6 * 7)" > out'`);
  const [{ uri }] = (await json('writ get saved')).artifacts;
  expect(await sh(`writ artifact get ${uri}`)).toBe('42\n');
  const listing = await sh(`. ./.env
    docker compose exec s3 curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 --user "$S3_ACCESS_KEY_ID:$S3_SECRET_ACCESS_KEY" \
      --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' http://127.0.0.1:8333/writ`);
  expect(listing).toContain(createHash('sha256').update('42\n').digest('hex'));
  expect(await json('writ audit verify')).toMatchObject({ verified: true });
});

test("a sandbox sees none of its host's keys or passwords, and the image has no .env", async () => {
  const seen = await sh(
    `writ run -- 'cat /proc/*/environ; find / -name "*-key.json" -o -name writ.yaml; true'`,
  );
  expect(seen).toContain('HOME=/home/writ');
  expect(seen).not.toMatch(/key\.json|writ\.yaml/);
  for (const password of readFileSync(join(project.folder, '.env'), 'utf8').match(/[0-9a-f]{48}/g))
    expect(seen).not.toContain(password);
  expect(await sh('docker compose exec host-1 ls -A /opt/writ')).toBe(
    'dist\nexamples\nnode_modules\npackage.json\n',
  );
});

test("Writ and Temporal cannot open each other's databases", async () => {
  const open = (user, password, database) =>
    project.attempt(`. ./.env
      docker compose exec -e PGPASSWORD=$${password} postgres psql -h postgres -U ${user} -c 'SELECT 1' ${database}`);
  expect((await open('writ', 'LEDGER_PASSWORD', 'writ')).code).toBe(0);
  expect((await open('writ', 'LEDGER_PASSWORD', 'temporal')).stderr).toContain('permission denied');
  expect((await open('temporal', 'TEMPORAL_DB_PASSWORD', 'writ')).stderr).toContain('permission denied');
});

test('after an edit of writ.yaml, a sandbox reaches a container only as an allowed target', async () => {
  appendFileSync(
    join(project.folder, 'deploy/writ.yaml'),
    'targets: { ui: { origin: "http://temporal-ui:8080" } }\n',
  );
  await restartHosts(documented('compose restart'));
  const get = 'curl -fsS http://temporal-ui:8080/api/v1/namespaces/writ';
  expect(await json(`writ run --allow ui:read -- ${get}`)).toMatchObject({ namespaceInfo: { name: 'writ' } });
  expect((await project.attempt(`writ run -- ${get}`)).stderr).toContain('Could not resolve host');
});

test('an environment keeps its files, and not its processes, when its host restarts', async () => {
  await sh(`writ env create --name dev
    writ run --env dev -- 'echo kept > note'
    writ run --env dev --background -- sleep 1000`);
  expect(await sh('writ run --env dev -- ps ax')).toContain('sleep 1000');
  const { id, name } = await hostOfEnvironment();
  await sh(`docker compose restart ${name}`);
  expect(await sh('writ run --env dev -- cat note')).toBe('kept\n');
  expect(await sh('writ run --env dev -- ps ax')).not.toContain('sleep 1000');
  expect(await hostOfEnvironment()).toMatchObject({ id, state: 'up' });
  await sh('writ env destroy dev');
});

test('a host that is restarted first lets its command finish', async () => {
  const command = project.attempt(`writ run --id drained -- 'echo began; sleep 15; echo ended'`);
  await hasBegun('drained');
  await restartHosts('docker compose restart host-1 host-2');
  expect(await command).toMatchObject({ code: 0, stdout: 'began\nended\n' });
});

test('a command whose host is killed is unknown, and is not run again', async () => {
  await sh('writ env create --name killed');
  const command = project.attempt(
    `writ run --env killed --id cut -- 'echo ran >> runs; echo began; sleep 1000'`,
  );
  await hasBegun('cut');
  const { name } = await hostOfEnvironment();
  await sh(`docker compose kill ${name} && docker compose start ${name}`);
  await command;
  expect(JSON.parse((await project.attempt('writ get cut')).stdout)).toMatchObject({
    status: 'unknown',
    error: { code: 'sandbox_lost' },
  });
  expect(await sh('writ run --env killed -- cat runs')).toBe('ran\n');
});

test('when every container is replaced, with other ports, the data is kept and links follow', async () => {
  await sh(`writ env create --name lasting
    writ run --env lasting --id before --collect note -- 'echo kept > note'
    docker compose down
    printf 'WRIT_PORT=9080\\nTEMPORAL_UI_PORT=9233\\n' >> .env
    docker compose up --wait`);
  project.env.WRIT_URL = 'http://127.0.0.1:9080';
  expect(await sh('writ run --env lasting --id after -- cat note')).toBe('kept\n');
  const [{ uri }] = (await json('writ get before')).artifacts;
  expect(await sh(`writ artifact get ${uri}`)).toBe('kept\n');
  expect(await sh('docker compose exec gateway writ console --no-open')).toContain(
    'http://127.0.0.1:9080/console/',
  );
  expect(await json('curl -fsS http://127.0.0.1:9233/api/v1/namespaces/writ')).toMatchObject({
    namespaceInfo: { name: 'writ' },
  });
});
