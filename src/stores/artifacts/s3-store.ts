import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import {
  DeleteObjectCommand,
  GetObjectCommand,
  NoSuchKey,
  paginateListObjectsV2,
  S3Client,
} from '@aws-sdk/client-s3';
import { Upload } from '@aws-sdk/lib-storage';
import { MiB } from '../../shared/limits.js';
import type { BlobStore } from './blob-store.js';

const MAX_PARTS = 10_000;

export interface S3Settings {
  bucket: string;
  region: string;
  prefix: string;
  endpoint?: string;
  /** Without these, the AWS SDK's own chain applies. */
  credentials?: { accessKeyId: string; secretAccessKey: string };
}

export class S3Store implements BlobStore {
  readonly #client: S3Client;

  constructor(private readonly settings: S3Settings) {
    const { region, endpoint, credentials } = settings;
    this.#client = new S3Client({
      region,
      endpoint,
      credentials,
      // Compatible stores lack bucket host names and the newer checksums.
      forcePathStyle: endpoint !== undefined,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      // The SDK would wait for ever.
      requestHandler: { connectionTimeout: 5_000, socketTimeout: 60_000 },
    });
  }

  async put(key: string, file: string): Promise<void> {
    const { size } = await stat(file);
    const body = createReadStream(file);
    try {
      await new Upload({
        client: this.#client,
        params: { ...this.#locate(key), Body: body },
        // Parts are held in memory.
        partSize: Math.max(5 * MiB, Math.ceil(size / MAX_PARTS)),
        queueSize: 2,
      }).done();
    } finally {
      body.destroy();
    }
  }

  async get(key: string, offset: number): Promise<Readable | undefined> {
    const range = offset > 0 ? `bytes=${offset}-` : undefined;
    try {
      const { Body } = await this.#client.send(new GetObjectCommand({ ...this.#locate(key), Range: range }));
      return Body as Readable;
    } catch (error) {
      if (error instanceof NoSuchKey) return undefined;
      throw error;
    }
  }

  async remove(key: string): Promise<void> {
    await this.#client.send(new DeleteObjectCommand(this.#locate(key)));
  }

  async removeAll(prefix: string): Promise<void> {
    const { Bucket, Key: Prefix } = this.#locate(prefix);
    for await (const { Contents = [] } of paginateListObjectsV2({ client: this.#client }, { Bucket, Prefix }))
      await Promise.all(
        Contents.map(({ Key }) => this.#client.send(new DeleteObjectCommand({ Bucket, Key }))),
      );
  }

  #locate(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.settings.bucket, Key: this.settings.prefix + key };
  }
}
