import { generateKeyPairSync } from 'node:crypto';
import { expect, test } from 'vitest';
import { CHECKPOINT_TYPE, textOfEntry, verifyChain } from '../../dist/shared/audit.js';
import { seal } from '../../dist/shared/dsse.js';
import { sha256 } from '../../dist/shared/fingerprint.js';

const own = generateKeyPairSync('ed25519');
const other = generateKeyPairSync('ed25519');

function chainOf(length, event = 'secret.set') {
  const lines = [];
  for (let sequence = 1; sequence <= length; sequence++) {
    const previous = lines.at(-1)?.hash ?? '';
    const entry = { version: 1, tenant: 'acme', sequence, at: 'then', event, previous };
    lines.push({ entry, hash: sha256(textOfEntry(entry)) });
  }
  return lines;
}

const endAt = ({ entry, hash }) => ({ sequence: entry.sequence, hash });
const signed = (line, { key = own, purge } = {}) => ({
  ...line,
  checkpoint: seal(CHECKPOINT_TYPE, { tenant: 'acme', ...endAt(line), purge }, key.privateKey),
});
const verify = (lines, more) => verifyChain(lines, { tenant: 'acme', keys: [own.publicKey], ...more });
const [first, second, third] = chainOf(3);

test('an intact log reports its end, and how far it is signed', async () => {
  expect(await verify([first, signed(second), third])).toEqual({
    tenant: 'acme',
    ...endAt(third),
    entries: 3,
    signedThrough: 2,
  });
});

test("a log may begin at a purge's checkpoint", async () => {
  expect(await verify([signed(second, { purge: true }), third])).toMatchObject({ sequence: 3, entries: 2 });
});

test.each([
  ['an edited entry', [first, { ...second, entry: { ...second.entry, at: 'now' } }], {}, /was edited/],
  ['a dropped entry', [first, third], {}, /dropped or moved/],
  ['a cut head with an ordinary checkpoint', [signed(second), third], {}, /dropped or moved/],
  ['a cut tail', [first, second], { through: [endAt(third)] }, /tail was cut/],
  ['a rewritten log', chainOf(3, 'key.rotated'), { through: [endAt(second)] }, /rewritten/],
  ["another key's checkpoint", [signed(first, { key: other })], {}, /another key/],
  ["another tenant's log", [first], { tenant: 'other' }, /another tenant's/],
])('%s fails verification', async (_, lines, expectation, message) => {
  await expect(verify(lines, expectation)).rejects.toMatchObject({
    code: 'verification_failed',
    message: expect.stringMatching(message),
  });
});
