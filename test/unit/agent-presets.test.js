import { describe, expect, test } from 'vitest';
import { allPresets } from '../../dist/config/agents.js';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { environmentSchema } from '../../dist/request/environment.js';
import { networkAccessOf } from '../../dist/request/network-access.js';
import { validate } from '../../dist/shared/validate.js';

const configOf = (given) => validate(configSchema(locateHome()), given, 'invalid_config', 'writ.yaml');
const secret = (name) => `\${secret:${name}}`;

describe('presets', () => {
  test('an entry with a shipped name changes only what it lists', () => {
    const shipped = allPresets({}).claude;
    const { agents } = configOf({
      agents: { claude: { package: '@anthropic-ai/claude-code@2.1.0', env: { A: 'b' } } },
    });
    expect(allPresets(agents).claude).toEqual({
      ...shipped,
      package: '@anthropic-ai/claude-code@2.1.0',
      env: { ...shipped.env, A: 'b' },
    });
  });

  test.each([
    [{}, 'agents.mine.command'],
    [{ command: 'tool --flag' }, 'must be a list'],
    [{ command: ['tool'], package: '--registry=elsewhere' }, 'must name an npm package'],
    [{ command: ['tool'], files: { '../x': '' } }, 'below the home folder'],
    [{ command: ['tool'], files: { '/etc/x': '' } }, 'below the home folder'],
    [{ command: ['tool'], allow: ['a b c'] }, 'agents.mine.allow[0]'],
  ])('%j is refused', (mine, words) => {
    expect(() => configOf({ agents: { mine } })).toThrow(words);
  });
});

describe('built-in model targets', () => {
  function targetOf(name, targets) {
    const { network } = environmentSchema.parse({ network: { mode: 'allowlist', allow: [name] } });
    return networkAccessOf(network, configOf({ targets }).targets).targets[0].target;
  }

  test('an entry with no address keeps the origin, the key and the reads', () => {
    expect(targetOf('anthropic', { anthropic: { connectTo: '127.0.0.1:8443' } })).toEqual({
      ...targetOf('anthropic'),
      connectTo: '127.0.0.1:8443',
    });
  });

  test('an entry with its own origin does not inherit the key', () => {
    expect(targetOf('openai', { openai: { origin: 'https://models.test' } })).toMatchObject({
      origin: 'https://models.test',
      headers: expect.toSatisfy((headers) => Object.keys(headers).length === 0),
    });
  });

  test.each([
    ['host', { origin: 'https://api.openai.com', risk: { read: 'high' } }],
    ['secret', { origin: 'https://models.test', headers: { Key: secret('openai-api-key') } }],
  ])('a built-in target cannot bypass a configured target that has its %s', (_, guarded) => {
    expect(() => targetOf('openai', { guarded })).toThrow('the built-in target openai is off');
  });
});
