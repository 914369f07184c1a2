import { createHash, randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { Hash } from '@smithy/core/serde';
import { SignatureV4 } from '@smithy/signature-v4';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { ROOT } from '../support/processes.js';
import { seaweedObstacle, startSeaweed } from '../support/seaweed.js';
import { describeUnless, useStack } from '../support/setups.js';
import { workspace } from '../support/stack.js';
import { httpAction } from '../support/targets/shop.js';

process.env.AWS_EC2_METADATA_DISABLED = 'true';

const MiB = 2 ** 20;
const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const queueKey = {
  accessKeyId: 'AKIDEXAMPLE',
  secretAccessKey: randomBytes(30).toString('base64'),
  sessionToken: randomBytes(90).toString('base64'),
};

describeUnless(seaweedObstacle(), 'AWS signatures', () => {
  let seaweed;
  let direct;
  const world = useWorld();
  beforeAll(async () => {
    seaweed = await startSeaweed();
    const { credentials, ...settings } = seaweed.settings;
    direct = new S3Client({ ...settings, credentials: { ...credentials }, forcePathStyle: true });
  });
  afterAll(() => seaweed?.remove());
  const stack = useStack(() => {
    const bucket = (origin, key) => ({
      origin,
      connectTo: new URL(seaweed.settings.endpoint).host,
      aws: { region: 'us-east-1', service: 's3', accessKeyId: 'test', secretAccessKey: secretNamed(key) },
    });
    return world.stackOptions({
      targets: {
        store: bucket('http://store.test', 'store-key'),
        locked: bucket('http://locked.test', 'wrong-key'),
        queue: {
          origin: 'https://shop.test',
          connectTo: world.secure.address,
          aws: {
            region: 'eu-west-1',
            service: 'sqs',
            ...Object.fromEntries(Object.keys(queueKey).map((name) => [name, secretNamed(name)])),
          },
        },
      },
      sandbox: { bubblewrap: { expose: [`${ROOT}node_modules`] } },
    });
  });
  beforeAll(async () => {
    const stored = { 'store-key': seaweed.settings.credentials.secretAccessKey, 'wrong-key': 'not-the-key' };
    for (const [name, value] of Object.entries({ ...stored, ...queueKey }))
      await stack().client.setSecret(name, value);
  });

  const objectAt = async (Key) =>
    buffer((await direct.send(new GetObjectCommand({ Bucket: 'writ', Key }))).Body);

  /** Runs a script with the real SDK, which is given no key, region or endpoint. Returns what the script returns. */
  async function withSdk(allow, body) {
    const script = `
      const fs = require('node:fs');
      const crypto = require('node:crypto');
      const sdk = require('${ROOT}node_modules/@aws-sdk/client-s3');
      const { Upload } = require('${ROOT}node_modules/@aws-sdk/lib-storage');
      const s3 = new sdk.S3({ forcePathStyle: true });
      const Bucket = 'writ';
      const sha256 = (bytes) => crypto.createHash('sha256').update(bytes).digest('hex');
      (async () => { ${body} })().then((value) => console.log(JSON.stringify(value ?? null)));`;
    const observation = await stack().execute(
      allowing(allow, 'node main.cjs', workspace({ 'main.cjs': script })),
    );
    expect(observation.result?.exitCode, JSON.stringify(observation)).toBe(0);
    return { ...observation, returned: JSON.parse(observation.result.stdout.text) };
  }

  describe('the AWS SDK in a sandbox', () => {
    test('has no key, and writes, lists and reads objects with odd keys', async () => {
      const keys = ['odd/a b+c', "odd/it's (1)!*", 'odd/ü/日本', 'odd/100%25', 'odd/a=b&c?d#e', 'odd/~;:@$,'];
      const { returned, effect, status } = await withSdk(
        ['store'],
        `for (const Key of ${JSON.stringify(keys)}) await s3.putObject({ Bucket, Key, Body: Key, Metadata: { note: 'a  b' } });
        const listed = await s3.listObjectsV2({ Bucket, Prefix: 'odd/a b+' });
        const part = await s3.getObject({ Bucket, Key: 'odd/a b+c', Range: 'bytes=4-6' });
        return { key: process.env.AWS_SECRET_ACCESS_KEY, listed: listed.Contents.map(({ Key }) => Key), part: await part.Body.transformToString() };`,
      );
      expect(returned).toEqual({ key: 'writ-placeholder', listed: ['odd/a b+c'], part: 'a b' });
      expect({ status, effect }).toEqual({ status: 'completed', effect: 'applied' });
      for (const key of keys) expect(String(await objectAt(key))).toBe(key);
    });

    test('uploads a stream with a trailing checksum, and a large file in parts', async () => {
      const { returned } = await withSdk(
        ['store'],
        `const bytes = crypto.randomBytes(${12 * MiB});
        fs.writeFileSync('big', bytes);
        await s3.putObject({ Bucket, Key: 'streamed', Body: fs.createReadStream('big') });
        await new Upload({ client: s3, params: { Bucket, Key: 'parts', Body: fs.createReadStream('big') } }).done();
        const back = await s3.getObject({ Bucket, Key: 'streamed' });
        return [sha256(bytes), sha256(await back.Body.transformToByteArray())];`,
      );
      const stored = [await objectAt('streamed'), await objectAt('parts')].map(sha256);
      expect([...stored, returned[1]]).toEqual(Array(3).fill(returned[0]));
    });

    test('is refused with a wrong key, and a large upload is then not in doubt', async () => {
      const { returned, status } = await withSdk(
        ['locked'],
        `const put = (Body) => s3.putObject({ Bucket, Key: 'forged', Body }).catch((error) => error.name);
        return [await put('small'), await put(Buffer.alloc(${20 * MiB}))];`,
      );
      expect(returned).toEqual(['SignatureDoesNotMatch', 'SignatureDoesNotMatch']);
      expect(status).toBe('completed');
      expect(await seaweed.keys()).not.toContain('forged');
    });

    test('cannot write under a rule for reads, nor to a key that would name another object', async () => {
      const put = (key) =>
        `return s3.putObject({ Bucket, Key: '${key}', Body: 'x' }).catch((error) => String(error));`;
      const readOnly = await withSdk(['store:read'], put('unwanted'));
      expect(readOnly).toMatchObject({
        returned: expect.stringMatching(/^WritBlocked: .*add "store"/),
        blocked: [{ reason: 'read_only' }],
      });
      const dotted = await withSdk(['store'], put('a/../unwanted'));
      expect(dotted).toMatchObject({
        returned: expect.stringContaining('Use another key'),
        blocked: [{ reason: 'not_signable' }],
      });
      expect(await seaweed.keys()).not.toContain('unwanted');
    });
  });

  describe('other clients of S3', () => {
    test('curl uploads with no signature, with a dummy presigned URL, and from a pipe', async () => {
      const observation = await stack().execute(
        allowing(
          ['store'],
          `set -e; head -c ${3 * MiB} /dev/urandom > big; sha256sum big
          curl -sSf -T big http://store.test/writ/curl-file
          curl -sSf -T big 'http://store.test/writ/curl-link?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Signature=00'
          cat big | curl -sSf -T - http://store.test/writ/curl-pipe`,
        ),
      );
      expect(observation.status, JSON.stringify(observation)).toBe('completed');
      for (const key of ['curl-file', 'curl-link', 'curl-pipe'])
        expect(observation.result.stdout.text).toContain(sha256(await objectAt(key)));
    });

    test.each(['', '-TRAILER'])(
      'a body whose chunks are signed, as by the Java SDK, is signed again%s',
      async (trailer) => {
        const chunks = ['a'.repeat(70_000), 'b'.repeat(9000), ''];
        const dummy = '0'.repeat(64);
        const checksum = createHash('sha256').update(chunks.join('')).digest('base64');
        const framed = chunks.map(
          (chunk) => `${chunk.length.toString(16)};chunk-signature=${dummy}\r\n${chunk}`,
        );
        const end = trailer && `x-amz-checksum-sha256:${checksum}\r\nx-amz-trailer-signature:${dummy}\r\n`;
        const headers = [
          `x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD${trailer}`,
          'x-amz-decoded-content-length: 79000',
          'content-encoding: aws-chunked',
          ...(trailer ? ['x-amz-trailer: x-amz-checksum-sha256'] : []),
        ].map((header) => `-H '${header}'`);
        const { result } = await stack().execute(
          allowing(
            ['store'],
            `for file in body garbage; do curl -so /dev/null -w '%{http_code} ' ${headers.join(' ')} -T $file http://store.test/writ/$file${trailer}; done`,
            workspace({ body: `${framed.join('\r\n')}${end}\r\n`, garbage: 'no chunks' }),
          ),
        );
        expect(result.stdout.text).toBe('200 403 ');
        expect(String(await objectAt(`body${trailer}`))).toBe(chunks.join(''));
      },
    );

    test('an http action writes and lists, and a wrong key has no effect', async () => {
      const put = (host, key, body) =>
        stack().execute(httpAction(`http://${host}.test/writ/${key}`, { method: 'PUT', body }));
      expect(await put('store', 'act/a b+(ü)', 'small')).toMatchObject({
        status: 'completed',
        effect: 'applied',
      });
      expect(await put('store', 'act/large', 'x'.repeat(2 * MiB))).toMatchObject({ status: 'completed' });
      expect(String(await objectAt('act/a b+(ü)'))).toBe('small');
      expect(await objectAt('act/large')).toHaveLength(2 * MiB);
      const listed = await stack().execute(
        httpAction('http://store.test/writ?prefix=act/a+b%2B(&list-type=2&fetch-owner'),
      );
      expect(listed.result.body).toContain('<KeyCount>1</KeyCount>');
      expect(await put('locked', 'forged', 'x'.repeat(8 * MiB))).toMatchObject({
        status: 'failed',
        effect: 'none',
        result: { status: 403, body: expect.stringContaining('SignatureDoesNotMatch') },
      });
    });
  });

  describe('another service', () => {
    /** Signs what arrived, as AWS does, and says whether that gives the signature that came with it. */
    async function isSigned({ method, url, headers }, body) {
      const { pathname, searchParams } = new URL(url, 'https://shop.test');
      const names = /SignedHeaders=([^,]+)/.exec(headers.authorization)[1].split(';');
      const signer = new SignatureV4({
        region: 'eu-west-1',
        service: 'sqs',
        credentials: queueKey,
        sha256: Hash.bind(null, 'sha256'),
      });
      const again = await signer.sign(
        {
          method,
          path: pathname,
          query: Object.fromEntries(
            [...searchParams.keys()].map((name) => [name, searchParams.getAll(name)]),
          ),
          headers: {
            ...Object.fromEntries(names.map((name) => [name, headers[name]])),
            'x-amz-content-sha256': sha256(body),
          },
        },
        { signingDate: new Date(headers['x-amz-date'].replace(/(....)(..)(.....)(..)/, '$1-$2-$3:$4:')) },
      );
      return again.headers.authorization === headers.authorization && names.includes('x-amz-target');
    }

    test('gets the hash of each whole body, however it is sent, and no file is left behind', async () => {
      world.routes['/a%20b'] = async (request, response) => {
        const body = await buffer(request);
        response.end(`${body.length} ${await isSigned(request, body)}\n`);
      };
      const post = `curl -sS -H 'X-Amz-Target: Send' -H 'Authorization: dummy' -H 'X-Amz-Security-Token: dummy' 'https://shop.test/a%20b?b=2&a=x+y&a=*'`;
      const { result } = await stack().execute(
        allowing(
          ['queue'],
          `head -c ${5 * MiB} /dev/urandom > big; ${post} -d '{}'; ${post} --data-binary @big; ${post} -T - < big
          echo "$AWS_REGION $AWS_ENDPOINT_URL_SQS $AWS_EC2_METADATA_DISABLED"
          truncate -s 200M huge; ${post} -T huge`,
        ),
      );
      expect(result.stdout.text.split('\n')).toEqual([
        '2 true',
        `${5 * MiB} true`,
        `${5 * MiB} true`,
        'eu-west-1 https://shop.test true',
        expect.stringMatching(/not_signable.*at most 128 MiB/),
        '',
      ]);
      expect(readdirSync(join(stack().home, 'staging'))).toEqual([]);
    });

    test('an error that quotes what was signed shows neither the session token nor the signature', async () => {
      world.routes['/quote'] = ({ headers }, response) => {
        const signed = `x-amz-security-token:${headers['x-amz-security-token']}\n`;
        const bytes = [...Buffer.from(signed)].map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
        response.writeHead(403, { 'Content-Type': 'application/xml' });
        response.end(`${signed}${bytes}\n${headers.authorization.replace(/.*Signature=/, '')}\n`);
      };
      const { result } = await stack().execute(allowing(['queue'], 'curl -s https://shop.test/quote | rev'));
      const action = await stack().execute(httpAction('https://shop.test/quote'));
      const seenInside = result.stdout.text.split('\n').map((line) => [...line].reverse().join(''));
      for (const lines of [seenInside, action.result.body.split('\n')])
        expect(lines).toEqual([
          `x-amz-security-token:${'*'.repeat(120)}`,
          expect.stringMatching(/^(\w\w ){21}\*{359} 0a$/),
          '*'.repeat(64),
          '',
        ]);
    });

    test('a redirect to another host carries no signature', async () => {
      world.routes['/away'] = (_, response) =>
        response.writeHead(307, { Location: 'https://other.test/there' }).end();
      const network = { mode: 'allowlist', allow: ['other.test'] };
      await stack().execute({ ...httpAction('https://shop.test/away'), environment: { network } });
      const signedNames = ({ headers }) =>
        Object.keys(headers).filter((name) => /^(authorization|x-amz)/.test(name));
      expect(world.secure.seen.map((one) => [one.url, signedNames(one).length])).toEqual([
        ['/away', 4],
        ['/there', 0],
      ]);
    });

    test('a signed write whose answer is lost is in doubt, and its retry is not sent', async () => {
      world.routes['/lose'] = (request) => request.resume().once('end', () => request.socket.destroy());
      const post = 'curl -s https://shop.test/lose -d order';
      const { operationId, status, result } = await stack().execute(allowing(['queue'], `${post}; ${post}`));
      expect(status).toBe('unknown');
      expect(result.stdout.text).toContain('write_in_doubt');
      expect(world.secure.seen).toHaveLength(1);
      await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' }, '30s');
    });
  });
});
