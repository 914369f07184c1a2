import { differences, driftOf } from '../../shared/drift.js';
import { isObject } from '../../shared/json.js';
import type { OperationRecord } from '../../shared/record.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, wantsJson } from '../print.js';
import { printOutcome, submitAndWait } from '../submit-and-wait.js';

/** The parts of a record that should be equal for an operation and its replay. */
function comparablePartsOf({
  observation: { status, error, result = {} },
  artifacts,
  evidence,
}: OperationRecord): object {
  const hashOf = (uri: unknown): string | undefined => artifacts.find((one) => one.uri === uri)?.sha256;
  // Every operation gets new artifact URIs, so compare the hash of the content instead.
  const withoutUris = ({ uri, fresh, ...rest }: Record<string, unknown>): object => ({
    ...Object.fromEntries(
      Object.entries(rest).map(([key, value]) => [
        key,
        isObject(value) ? withoutUris(value) : Array.isArray(value) ? JSON.stringify(value) : value,
      ]),
    ),
    sha256: rest.sha256 ?? (rest.truncated ? hashOf(uri) : undefined),
  });
  return {
    status,
    error: error?.code,
    result: withoutUris(result),
    evidence: Object.fromEntries(evidence.map(({ name, passed }) => [name, passed ? 'passed' : 'failed'])),
    artifacts: Object.fromEntries(
      artifacts
        .filter(({ origin, path }) => origin === 'file' || path.startsWith('plot-'))
        .map(({ path, sha256 }) => [path, sha256]),
    ),
  };
}

/** Replays an operation. Exits 0 if the replay gave the same result as the original, and 1 if it did not. */
export async function replay(id: string, options: CommonOptions & { template?: string }): Promise<number> {
  const client = await connect(options);
  const observation = await submitAndWait(client, await client.replayOf(id, options.template));
  if (observation.status === 'rejected') return printOutcome(observation, options);
  const was = await client.record(id);
  const now = await client.record(observation.operationId);
  const found = differences(comparablePartsOf(was), comparablePartsOf(now));
  // Ignore the network policy: a replay's network is always read-only.
  const drift =
    was.manifest && now.manifest
      ? driftOf(was.manifest, now.manifest).filter(({ field }) => field !== 'networkPolicy')
      : [];
  const isSame = found.length === 0;
  if (wantsJson(options))
    await printJson({ ...observation, replayOf: id, same: isSame, differences: found, drift });
  else {
    const lines = (list: typeof found): string[] =>
      list.map((one) => `  ${one.field}: ${JSON.stringify(one.was)} → ${JSON.stringify(one.now)}`);
    await printLines([
      `${isSame ? 'The same' : 'Different'}: ${id} ran again as ${observation.operationId}`,
      ...lines(found),
      ...(drift.length > 0 ? ['The sandbox differed:', ...lines(drift)] : []),
    ]);
  }
  return isSame ? 0 : 1;
}
