import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import {
  DeleteObjectCommand,
  GetObjectCommand,
  NoSuchKey,
  PutObjectCommand,
  paginateListObjectsV2,
  S3Client,
  S3ServiceException,
} from '@aws-sdk/client-s3';
import { Upload } from '@aws-sdk/lib-storage';
import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS, NODE_REGION_CONFIG_OPTIONS } from '@smithy/core/config';
import { MiB } from '../../shared/limits.js';
import type { BlobStore } from './blob-store.js';

const MAX_PARTS = 10_000;
const DEFAULT_REGION = 'us-east-1';
/** Cannot collide with a tenant's keys, since no tenant's name begins with a dot. */
const ACCESS_CHECK_KEY = 'v1/.access-check';

export interface S3Settings {
  bucket: string;
  /** Default: `AWS_REGION`, then the AWS profile's region, then us-east-1. */
  region?: string;
  prefix: string;
  endpoint?: string;
  /** Default: the AWS SDK's credential chain. */
  credentials?: { accessKeyId: string; secretAccessKey: string };
}

const isAccessDenied = (error: unknown): boolean =>
  error instanceof S3ServiceException && error.name === 'AccessDenied';

export class S3Store implements BlobStore {
  readonly #client: S3Client;

  constructor(private readonly settings: S3Settings) {
    const { region, endpoint, credentials } = settings;
    this.#client = new S3Client({
      // Without a default region, the SDK would ask the instance metadata service.
      region:
        region ??
        loadConfig(
          { ...NODE_REGION_CONFIG_OPTIONS, default: DEFAULT_REGION },
          NODE_REGION_CONFIG_FILE_OPTIONS,
        ),
      // Follow redirects unless writ.yaml names the region: `AWS_REGION` may be where Writ runs, not where
      // the bucket is.
      followRegionRedirects: region === undefined,
      endpoint,
      credentials,
      // S3-compatible stores often lack per-bucket host names and the newer checksums.
      forcePathStyle: endpoint !== undefined,
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      // By default the SDK has no timeouts.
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
        // Use the smallest parts that S3 allows, because they are held in memory.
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
      // Without s3:ListBucket, S3 answers 403 for a key that does not exist.
      if (isAccessDenied(error) && (await this.#canRead())) return undefined;
      throw error;
    }
  }

  /** Writes a small object and reads it back, to tell a missing key from missing permissions. */
  async #canRead(): Promise<boolean> {
    const object = this.#locate(ACCESS_CHECK_KEY);
    try {
      await this.#client.send(new PutObjectCommand({ ...object, Body: 'ok' }));
      await (await this.#client.send(new GetObjectCommand(object))).Body?.transformToString();
      return true;
    } catch {
      return false;
    }
  }

  async remove(key: string): Promise<void> {
    await this.#client.send(new DeleteObjectCommand(this.#locate(key)));
  }

  async removeAll(prefix: string): Promise<void> {
    const { Bucket, Key: Prefix } = this.#locate(prefix);
    try {
      for await (const { Contents = [] } of paginateListObjectsV2(
        { client: this.#client },
        { Bucket, Prefix },
      ))
        await Promise.all(
          Contents.map(({ Key }) => this.#client.send(new DeleteObjectCommand({ Bucket, Key }))),
        );
    } catch (cause) {
      if (!isAccessDenied(cause)) throw cause;
      throw new Error(`a purge needs s3:ListBucket and s3:DeleteObject on ${Bucket}`, { cause });
    }
  }

  #locate(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.settings.bucket, Key: this.settings.prefix + key };
  }
}
