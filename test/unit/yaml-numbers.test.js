import { describe, expect, test } from 'vitest';
import { parseDocument } from '../../dist/shared/document.js';

describe('a number in a YAML file', () => {
  const read = (source) => parseDocument(Buffer.from(source), 'invalid_config', 'writ.yaml');

  test.each([
    'n: 9007199254740993',
    'n: -9007199254740993',
    'n: +9007199254740993',
    'n: 0x20000000000001',
    'n: .12345678901234567891',
    'n: 1.2345678901234567891e5',
    'n: 1e999',
    '12345678901234567890: key',
  ])('is refused if it would be rounded: %s', (source) =>
    expect(() => read(source)).toThrow('put it in quotes'),
  );

  test.each([
    '9007199254740991',
    '+5',
    '007',
    '0',
    '-0',
    '0.0',
    '0.10',
    '.5',
    '5.',
    '1e3',
    '1E+3',
    '0xff',
    '0o17',
  ])('is read if it is exact: %s', (source) => expect(read(`n: ${source}`)).toEqual({ n: Number(source) }));
});
