import { rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test, vi } from 'vitest';
import { S3Store } from '../../dist/stores/artifacts/s3-store.js';
import { onLoopback } from '../support/network/sites.js';
import { temporaryFolder } from '../support/processes.js';

// A stand-in for S3 as its GetObject reference describes it: without s3:ListBucket, a missing key is a 403.

const folder = temporaryFolder('aws');
const objects = new Map();
let site;
let signedFor;
let mayRead;

beforeAll(async () => {
  site = await onLoopback(
    http.createServer(async (request, response) => {
      const { pathname } = new URL(request.url, 'http://s3');
      const body = await buffer(request);
      signedFor = /Credential=\w+\/\d+\/([\w-]+)\//.exec(request.headers.authorization)[1];
      if (request.method === 'PUT') objects.set(pathname, body);
      if (request.method === 'PUT') return response.end();
      if (mayRead && objects.has(pathname)) return response.end(objects.get(pathname));
      response.writeHead(403).end('<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>');
    }),
  );
});
afterAll(async () => {
  await site.stop();
  rmSync(folder, { recursive: true });
});
beforeEach(() => {
  mayRead = true;
  writeFileSync(join(folder, 'config'), '[profile work]\nregion = ap-south-1\n');
  vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true');
  vi.stubEnv('AWS_CONFIG_FILE', join(folder, 'config'));
  vi.stubEnv('AWS_SHARED_CREDENTIALS_FILE', join(folder, 'credentials'));
  vi.stubEnv('AWS_REGION', undefined);
  vi.stubEnv('AWS_PROFILE', undefined);
});
afterEach(() => vi.unstubAllEnvs());

const open = (settings) =>
  new S3Store({
    bucket: 'writ',
    prefix: '',
    endpoint: `http://${site.address}`,
    credentials: { accessKeyId: 'test', secretAccessKey: 'test-secret' },
    ...settings,
  });

test.each([
  ['writ.yaml', { region: 'eu-north-1' }, { AWS_REGION: 'eu-west-2' }, 'eu-north-1'],
  ['AWS_REGION', {}, { AWS_REGION: 'eu-west-2', AWS_PROFILE: 'work' }, 'eu-west-2'],
  ['the AWS profile', {}, { AWS_PROFILE: 'work' }, 'ap-south-1'],
  ['the default', {}, {}, 'us-east-1'],
])('the region can come from %s', async (_, settings, env, region) => {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  await open(settings).put('v1/acme/a', join(folder, 'config'));
  expect(signedFor).toBe(region);
});

test('without s3:ListBucket, a missing object is reported as missing', async () => {
  expect(await open().get('v1/acme/absent', 0)).toBeUndefined();
});

test('without s3:GetObject, an object is not reported as missing', async () => {
  await open().put('v1/acme/there', join(folder, 'config'));
  mayRead = false;
  await expect(open().get('v1/acme/there', 0)).rejects.toThrow('Access Denied');
});

test('a purge without s3:ListBucket fails, and names the permission', async () => {
  await expect(open().removeAll('v1/acme/')).rejects.toThrow('s3:ListBucket');
});
