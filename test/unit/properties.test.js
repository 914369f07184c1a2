import { execFileSync } from 'node:child_process';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { quote } from '../../dist/channels/command-fields.js';
import { compareDecimals } from '../../dist/request/expectations/decimal.js';
import { parseRequest } from '../../dist/request/request.js';
import { demultiplex } from '../../dist/sandboxes/docker/engine.js';
import { fingerprintOf } from '../../dist/shared/fingerprint.js';
import { fitObservation } from '../../dist/shared/fit-observation.js';

fc.configureGlobal({ seed: 17, numRuns: 100 });
const text = fc.string({
  unit: fc.oneof(fc.constantFrom(...`'"\\$\`\n !*;\x01`), fc.string({ unit: 'grapheme', maxLength: 1 })),
});

test('a quoted word reaches a shell unchanged', () => {
  fc.assert(
    fc.property(fc.array(text, { minLength: 1 }), (words) => {
      const printed = execFileSync('sh', ['-c', `printf '%s\\0' ${words.map(quote).join(' ')}`], {
        encoding: 'utf8',
      });
      expect(printed.split('\0').slice(0, -1)).toEqual(words);
    }),
  );
});

test('decimals are ordered as the integers that they are scaled from', () => {
  const decimal = (digits) =>
    `${digits < 0n ? '-' : ''}${String(digits < 0n ? -digits : digits)
      .padStart(6, '0')
      .replace(/\d{5}$/, '.$&')}`;
  fc.assert(
    fc.property(fc.bigInt(), fc.bigInt({ min: -2n, max: 2n }), (digits, step) => {
      expect(compareDecimals(decimal(digits + step), `${decimal(digits)}00`)).toBe(Math.sign(Number(step)));
    }),
  );
});

test('a fingerprint ignores key order and the ticket, and nothing else', () => {
  fc.assert(
    fc.property(fc.dictionary(fc.stringMatching(/^[a-z]{1,5}$/), fc.jsonValue()), (request) => {
      const reordered = Object.fromEntries(Object.entries(request).reverse());
      expect(fingerprintOf({ authorizationTicket: 'x', ...reordered })).toBe(fingerprintOf(request));
      expect(fingerprintOf({ ...request, ADDED: null })).not.toBe(fingerprintOf(request));
    }),
  );
});

test('any value in any field parses, or is refused with a code', () => {
  const fields = [
    'actionType',
    'actionPayload',
    'identity',
    'environment',
    'resourceBudget',
    'artifacts',
    'expectedEvidence',
    'recovery',
  ];
  fc.assert(
    fc.property(fc.constantFrom(...fields), fc.jsonValue(), (field, value) => {
      let outcome;
      try {
        outcome = parseRequest({
          operationId: 'parsed',
          actionType: 'shell',
          actionPayload: { command: 'x' },
          [field]: value,
        }).operationId;
      } catch (error) {
        outcome = error.code;
      }
      expect(['parsed', 'invalid_request']).toContain(outcome);
    }),
  );
});

test('an Observation fits 32 KiB, and keeps its verdict and a failed check', () => {
  const long = fc.tuple(text, fc.nat(3000)).map(([unit, times]) => unit.repeat(times));
  fc.assert(
    fc.property(long, fc.nat(500), fc.nat(99), (words, artifacts, passes) => {
      const check = (passed) => ({
        name: 'n',
        passed,
        expected: { $: words.slice(0, 2000).toWellFormed() },
        actual: {},
      });
      const fitted = fitObservation({
        status: 'failed',
        error: { code: 'evidence_failed', message: words },
        result: { stdout: { text: words, truncated: false } },
        evidence: [...Array(passes).fill(true), false].map(check),
        artifacts: Array(artifacts).fill({ path: 'p'.repeat(300) }),
        blocked: [],
      });
      expect(Buffer.byteLength(JSON.stringify(fitted))).toBeLessThanOrEqual(32 * 1024);
      expect(fitted.result.stdout.truncated).toBe(fitted.result.stdout.text !== words);
      expect(fitted.evidence.at(-1).passed).toBe(false);
      expect(fitted.artifacts.length + (fitted.omitted?.artifacts ?? 0)).toBe(artifacts);
    }),
    { numRuns: 40 },
  );
});

test("Docker's frames give the same streams wherever the chunks are cut", async () => {
  const frames = fc.array(fc.tuple(fc.constantFrom('stdout', 'stderr'), fc.uint8Array()));
  await fc.assert(
    fc.asyncProperty(frames, fc.integer({ min: 1, max: 20 }), async (sent, size) => {
      const wire = Buffer.from(
        sent.flatMap(([stream, bytes]) => [
          stream === 'stdout' ? 1 : 2,
          0,
          0,
          0,
          0,
          0,
          0,
          bytes.length,
          ...bytes,
        ]),
      );
      const chunks = Array.from({ length: Math.ceil(wire.length / size) }, (_, at) =>
        wire.subarray(at * size, (at + 1) * size),
      );
      const received = [];
      await pipeline(
        Readable.from(chunks),
        demultiplex((stream, bytes) => void received.push([stream, bytes])),
      );
      const spread = (parts) =>
        parts.flatMap(([stream, bytes]) => [...bytes].map((byte) => `${stream} ${byte}`));
      expect(spread(received)).toEqual(spread(sent));
    }),
  );
});
