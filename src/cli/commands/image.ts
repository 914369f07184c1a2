import { existsSync, readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { loadConfig } from '../../config/config.js';
import { ensureHome, type Home, locateHome } from '../../config/home.js';
import { type BuildOptions, buildImage } from '../../local/images/build.js';
import { removeImage } from '../../local/images/remove.js';
import { findImage, listImages } from '../../sandboxes/microvm/images/store.js';
import type { Machine } from '../../sandboxes/microvm/machine.js';
import { formatBytes } from '../../shared/text.js';
import { readState } from '../../stores/private-file.js';
import type { CommonOptions } from '../connect.js';
import { printJson, printLines, printList, wantsJson } from '../print.js';
import { withProgress } from '../progress.js';
import { usageError } from '../usage-error.js';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export async function build(
  givenName: string | undefined,
  options: CommonOptions & BuildOptions & { package?: string[] },
): Promise<number> {
  if (options.fromOci !== undefined && options.package)
    throw usageError("--package adds to Debian's root, so it cannot go with --from-oci");
  const home = locateHome();
  ensureHome(home);
  const { folder } = loadConfig(home).sandbox.microvm;
  const name = givenName ?? 'default';
  const earlier = findImage(folder, name);
  const stop = new AbortController();
  for (const signal of STOP_SIGNALS) process.once(signal, () => stop.abort(signal));
  const image = await withProgress((progress) =>
    buildImage(folder, name, {
      ...options,
      packages: options.package,
      signal: stop.signal,
      progress: (message) => progress.show(message),
    }),
  ).catch((error) => {
    if (!stop.signal.aborted) throw error;
  });
  if (!image) return 128 + constants.signals[stop.signal.reason as (typeof STOP_SIGNALS)[number]];
  const { digest, os, kernelVersion } = image;
  const replaced = earlier?.digest === digest ? undefined : earlier?.digest;
  if (wantsJson(options)) await printJson({ name, digest, os, kernelVersion, replaced });
  else
    await printLines([
      `Built ${name}: ${os}, Linux ${kernelVersion}`,
      digest,
      ...(replaced
        ? [
            `The earlier image, ${replaced}, stays: templates, snapshots and paused environments that were saved from it need it.`,
          ]
        : []),
    ]);
  return 0;
}

export async function list(options: CommonOptions): Promise<void> {
  await printList(listImages(loadConfig(locateHome()).sandbox.microvm.folder), options, {
    NAME: ({ names }) => names.join(', ') || '-',
    OS: ({ os }) => os,
    KERNEL: ({ kernelVersion }) => kernelVersion,
    SIZE: ({ bytes }) => formatBytes(bytes),
    BUILT: ({ builtAt }) => builtAt.slice(0, 10),
    DIGEST: ({ digest }) => digest,
  });
}

export async function remove(reference: string, { yes }: { yes?: boolean }): Promise<void> {
  const home = locateHome();
  ensureHome(home);
  const { folder } = loadConfig(home).sandbox.microvm;
  const digest = await withProgress((progress) =>
    removeImage(
      folder,
      reference,
      { usersOf: (image) => sandboxesOn(home, image), isConfirmed: yes === true },
      (message) => progress.show(message),
    ),
  );
  await printLines([
    findImage(folder, digest) ? `Removed the name ${reference}. The image has another.` : `Removed ${digest}`,
  ]);
}

function sandboxesOn(home: Home, digest: string): string[] {
  const live = join(home.sandboxes, 'microvm', 'live');
  return (existsSync(live) ? readdirSync(live) : []).filter(
    (id) => readState<{ machine: Machine }>(join(live, id, 'machine.json'))?.machine.image === digest,
  );
}
