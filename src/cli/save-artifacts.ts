import { createWriteStream, lstatSync, mkdirSync, rmSync } from 'node:fs';
import { join, relative, resolve, sep } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { WritClient } from '../client/client.js';
import { messageOf, WritError } from '../shared/errors.js';

/** Writes an operation's files below a folder. A workload chose the names, so no link is followed. */
export async function saveArtifacts(
  client: WritClient,
  operationId: string,
  folder: string,
  nameOf = (path: string): string => path,
): Promise<void> {
  const files = (await client.record(operationId)).artifacts.filter(({ origin }) => origin === 'file');
  for (const { path, uri } of files.filter(({ scan }) => scan !== 'quarantined'))
    await saveArtifact(client, uri, folder, nameOf(path));
}

export async function saveArtifact(
  client: WritClient,
  uri: string,
  folder: string,
  path: string,
): Promise<void> {
  const { mode, content } = await client.download(uri);
  try {
    await pipeline(
      content,
      createWriteStream(makeWayFor(folder, path), { flags: 'wx', mode: Number.parseInt(mode, 8) }),
    );
  } catch (cause) {
    throw new WritError(
      'file_error',
      `--out: ${path} was not written (${messageOf(cause)}). Fetch it with \`writ artifact get ${uri}\`.`,
    );
  }
}

function makeWayFor(folder: string, path: string): string {
  const parts = relative(folder, resolve(folder, path)).split(sep);
  if (parts[0] === '..') throw new Error('it lies outside the folder');
  mkdirSync(folder, { recursive: true });
  let parent = folder;
  for (const part of parts.slice(0, -1)) {
    parent = join(parent, part);
    mkdirSync(parent, { recursive: true });
    if (lstatSync(parent).isSymbolicLink()) throw new Error(`${parent} is a symbolic link`);
  }
  const target = join(folder, ...parts);
  rmSync(target, { force: true });
  return target;
}
