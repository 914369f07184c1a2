import { describe, expect, test } from 'vitest';
import { commandLineOf, fillArguments } from '../../dist/channels/command-fields.js';
import { exitFailure } from '../../dist/channels/common/exit-failure.js';
import { retryAfterMsOf } from '../../dist/channels/common/remote/answers.js';
import { isRefusal, nestsTooDeep } from '../../dist/channels/mcp/result.js';
import { limits } from '../../dist/shared/limits.js';

describe('a command given as argv', () => {
  test('is quoted only where a shell needs it', () => {
    expect(commandLineOf({ argv: ['ls', '-l', "it's", '$HOME', ''] })).toBe(`ls -l 'it'\\''s' '$HOME' ''`);
  });

  test('takes placeholders in its data, and not in its program or code', () => {
    const insert = { text: (word) => word.replace('{{x}}', 'filled') };
    const argv = ['{{x}}', '-ec', '{{x}}', '{{x}}'];
    expect(fillArguments({ argv }, insert)).toEqual(['{{x}}', '-ec', '{{x}}', 'filled']);
  });
});

test('an exit code above 128 is explained as a signal', () => {
  expect(exitFailure(0)).toBeUndefined();
  expect(exitFailure(137).message).toContain('SIGKILL');
  expect(exitFailure(2).message).not.toContain('SIG');
});

test.each([
  ['2', 2000],
  ['Wed, 21 Oct 2015 07:28:00 GMT', 0],
  ['soon', undefined],
  [undefined, undefined],
])('Retry-After: %s is a delay of %s ms', (header, delayMs) => {
  expect(retryAfterMsOf(header)).toBe(delayMs);
});

describe("an MCP server's answer", () => {
  const nested = (levels) => (levels === 0 ? 'leaf' : { inner: nested(levels - 1) });

  test('may nest up to the limit', () => {
    expect(nestsTooDeep(nested(limits.nestingDepth))).toBe(false);
    expect(nestsTooDeep(nested(limits.nestingDepth + 1))).toBe(true);
  });

  test('is too deep even when a huge number comes before the deep part', () => {
    expect(nestsTooDeep({ mass: 1e30, deep: nested(limits.nestingDepth) })).toBe(true);
  });

  test('is a refusal only if the tool cannot have run', () => {
    expect(isRefusal({ code: -32602, message: 'Invalid arguments' })).toBe(true);
    expect(isRefusal({ code: -32602, message: 'Output validation error' })).toBe(false);
    expect(isRefusal({ code: -32603, message: 'Internal error' })).toBe(false);
  });
});
