import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CreateBucketCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { isFree } from '../../dist/local/ports.js';
import { reservePort } from './ports.js';
import { eventually, findServer, serverObstacle, startServer, temporaryFolder } from './processes.js';

export const seaweedObstacle = () => serverObstacle('seaweedfs', 'weed');

/** An S3 server that can be stopped and started again with its data. */
export async function startSeaweed() {
  const folder = temporaryFolder('s3');
  const ports = [];
  while (ports.length < 8) ports.push(await reservePort());
  const flags = ['master', 'volume', 'filer', 's3'].flatMap((part, index) => [
    `-${part}.port=${ports[index]}`,
    `-${part}.port.grpc=${ports[index + 4]}`,
  ]);
  const credentials = { accessKeyId: 'test', secretAccessKey: 'test-secret' };
  const identity = {
    name: 'test',
    credentials: [{ accessKey: credentials.accessKeyId, secretKey: credentials.secretAccessKey }],
    actions: ['Admin', 'Read', 'Write', 'List'],
  };
  writeFileSync(join(folder, 's3.json'), JSON.stringify({ identities: [identity] }));
  mkdirSync(join(folder, 'data'));
  const settings = {
    bucket: 'writ',
    region: 'us-east-1',
    prefix: 'a/',
    endpoint: `http://127.0.0.1:${ports[3]}`,
    credentials,
  };
  const client = new S3Client({
    ...settings,
    // The SDK writes into the object that it is given.
    credentials: { ...credentials },
    forcePathStyle: true,
    maxAttempts: 1,
    requestChecksumCalculation: 'WHEN_REQUIRED',
  });

  let server;
  const start = async () => {
    await eventually('its ports', async () => (await Promise.all(ports.map(isFree))).every(Boolean));
    server = startServer(
      [
        ...[
          findServer('seaweedfs', 'weed'),
          'server',
          `-dir=${join(folder, 'data')}`,
          '-ip=127.0.0.1',
          '-ip.bind=127.0.0.1',
          ...flags,
        ],
        ...['-s3', '-s3.port.iceberg=0', `-s3.config=${join(folder, 's3.json')}`, '-master.telemetry=false'],
        ...['-master.volumeSizeLimitMB=256', '-volume.max=100'],
      ],
      join(folder, 'weed.log'),
      { cwd: folder },
    );
    await eventually('SeaweedFS', async () => {
      await client.send(new CreateBucketCommand({ Bucket: settings.bucket })).catch(() => {});
      return client
        .send(new PutObjectCommand({ Bucket: settings.bucket, Key: 'ready', Body: 'x'.repeat(4096) }))
        .catch(() => false);
    });
  };
  await start();
  return {
    settings,
    start,
    keys: async () =>
      (await client.send(new ListObjectsV2Command({ Bucket: settings.bucket }))).Contents.map(
        ({ Key }) => Key,
      ),
    kill: () => server.stop('SIGKILL'),
    async remove() {
      await server.stop('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
