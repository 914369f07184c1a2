// Downloads the Temporal CLI with the Temporal SDK, which does so only as part of starting a server.
// usage: node download-temporal-main.js FOLDER

import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { TestWorkflowEnvironment } from '@temporalio/testing';
import { messageOf } from '../shared/errors.js';

const downloadDir = process.argv[2];
if (!downloadDir) throw new Error('usage: node download-temporal-main.js FOLDER');
try {
  mkdirSync(downloadDir, { recursive: true });
  const server = await TestWorkflowEnvironment.createLocal({
    server: { executable: { type: 'cached-download', downloadDir } },
  });
  await server.teardown();
  const [downloaded] = readdirSync(downloadDir);
  if (!downloaded) throw new Error(`Nothing was downloaded to ${downloadDir}`);
  symlinkSync(downloaded, join(downloadDir, 'temporal'));
} catch (error) {
  console.error(messageOf(error));
  process.exit(1);
}
