import { existsSync, mkdirSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasGitName, hashOf } from '../../client/adapters/local-folder/destination.js';
import { artifactFileLocator } from '../../local/offline-verification.js';
import { type Envelope, payloadOf, unseal } from '../../shared/dsse.js';
import { WritError } from '../../shared/errors.js';
import { sha256 as sha256Of } from '../../shared/fingerprint.js';
import { RECEIPT_TYPE, type Receipt, type Subject } from '../../shared/receipt.js';
import { PURGE_TYPE, type PurgeList } from '../../shared/tenant-data.js';
import { countOf } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { FolderWriter, type IncomingFile } from '../copy/folder-writer.js';
import { printJson, printLines, wantsJson } from '../print.js';
import { type KeyOptions, readEnvelope, trustedKeys } from '../signed-files.js';

const RECEIPT_FILE = 'receipt.json';
const ARTIFACTS_FOLDER = 'artifacts';

type VerifyOptions = KeyOptions & { artifacts?: string };

const artifactsOf = ({ subject }: Receipt): Required<Subject>[] =>
  subject.filter((one): one is Required<Subject> => one.uri !== undefined);

export async function get(
  id: string,
  options: CommonOptions & { out?: string; force?: boolean },
): Promise<void> {
  const client = await connect(options);
  const envelope = await client.receipt(id);
  if (options.out === undefined) return printJson(envelope);
  const { artifacts } = await client.record(id);
  const modes = new Map(artifacts.map(({ uri, mode }) => [uri, mode]));
  const files = artifactsOf(JSON.parse(payloadOf(envelope).toString())).map(
    ({ name, uri, digest: { sha256 } }): IncomingFile => ({
      path: name,
      // Writ never writes to a path that contains .git, so name such an artifact by its hash. `receipt
      // verify` looks for the hash too.
      name: `${ARTIFACTS_FOLDER}/${hasGitName(name) ? sha256 : name}`,
      sha256,
      mode: modes.get(uri) ?? '0644',
      open: async () => (await client.download(uri)).content,
    }),
  );
  const text = `${JSON.stringify(envelope)}\n`;
  const open = async (): Promise<Buffer[]> => [Buffer.from(text)];
  files.push({ path: RECEIPT_FILE, name: RECEIPT_FILE, sha256: sha256Of(text), mode: '0644', open });
  await writeAll(new FolderWriter(options.out, { force: options.force }), files);
  await printLines([`Wrote ${join(options.out, RECEIPT_FILE)}, and its artifacts beside it.`], 'stderr');
}

async function writeAll(writer: FolderWriter, files: IncomingFile[]): Promise<void> {
  mkdirSync(join(writer.root, ARTIFACTS_FOLDER), { recursive: true });
  try {
    for (const file of files) {
      const result = await writer.write(file);
      if (result.state === 'written' || result.state === 'same') continue;
      const why = 'why' in result ? result.why : "it lies in git's own directory";
      const advice =
        result.state === 'conflict' ? 'Name another folder, or add --force' : 'Fix that, and try again';
      throw new WritError('file_error', `${file.name} was not written (${why}). ${advice}.`);
    }
  } finally {
    await writer.finish();
  }
}

export async function verify(given: string, options: VerifyOptions): Promise<void> {
  const file = statSync(given, { throwIfNoEntry: false })?.isDirectory() ? join(given, RECEIPT_FILE) : given;
  const envelope = await readEnvelope(file);
  if (envelope.payloadType === PURGE_TYPE) return verifyPurge(envelope, file, options);
  const receipt = unseal<Receipt>(envelope, RECEIPT_TYPE, await trustedKeys(options), file);
  const { checked, unchecked } = await checkArtifacts(receipt, file, options);
  if (wantsJson(options)) return printJson({ verified: true, checked, unchecked, statement: receipt });
  const { operationId, identity, outcome, ticket, approval, finishedAt } = receipt.predicate;
  await printLines([
    `The receipt is genuine: operation ${operationId} of tenant ${identity.tenant} ended ${outcome.status} at ${finishedAt}.`,
    `  allowed for ${identity.subject} by ticket ${ticket.jti}, under policy ${ticket.policyVersion}`,
    ...(approval ? [`  approved by ${JSON.stringify(approval.by)} at ${approval.at}`] : []),
    ...checked.map((name) => `  ✓ ${name}`),
    ...unchecked.map((name) => `  not checked, since it is not here: ${name} (see --artifacts)`),
  ]);
}

async function verifyPurge(envelope: Envelope, file: string, options: VerifyOptions): Promise<void> {
  const list = unseal<PurgeList>(envelope, PURGE_TYPE, await trustedKeys(options), file);
  const summary = `The list is genuine: tenant ${list.tenant} was purged at ${list.finishedAt}, with ${countOf(list.files.length, 'stored file')}.`;
  await (wantsJson(options) ? printJson({ verified: true, list }) : printLines([summary]));
}

async function checkArtifacts(
  receipt: Receipt,
  file: string,
  options: VerifyOptions,
): Promise<Record<'checked' | 'unchecked', string[]>> {
  const receiptFolder = dirname(file);
  const isBundle = basename(file) === RECEIPT_FILE && existsSync(join(receiptFolder, ARTIFACTS_FOLDER));
  const folder = options.artifacts ?? (isBundle ? join(receiptFolder, ARTIFACTS_FOLDER) : undefined);
  if (folder !== undefined && !existsSync(folder))
    throw new WritError('invalid_request', `There is no folder ${folder}. Check --artifacts.`);
  const stored = folder === undefined ? artifactFileLocator(receipt.predicate.identity.tenant) : undefined;
  const found: Record<'checked' | 'unchecked', string[]> = { checked: [], unchecked: [] };
  for (const { name, digest } of artifactsOf(receipt)) {
    const { sha256 } = digest;
    // The names under which `receipt get --out`, `run --out` and `export` write an artifact.
    const names = [name, ...(name.startsWith('file/') ? [name.slice('file/'.length)] : []), sha256];
    const candidates =
      folder === undefined ? (stored ? [stored(sha256)] : []) : names.map((one) => join(folder, one));
    const path = candidates.find((one) => statSync(one, { throwIfNoEntry: false })?.isFile());
    // `run --out` writes only workspace files, so other artifacts may be absent from an --artifacts folder.
    const isRequired = folder !== undefined && (name.startsWith('file/') || options.artifacts === undefined);
    if (!path && isRequired)
      throw new WritError(
        'verification_failed',
        `The artifact ${name} is missing from ${folder}. Check the folder.`,
      );
    if (path && (await hashOf(path)) !== sha256)
      throw new WritError(
        'verification_failed',
        `${path} is not the artifact ${name} that the receipt names. Do not trust it.`,
      );
    found[path ? 'checked' : 'unchecked'].push(name);
  }
  return found;
}
