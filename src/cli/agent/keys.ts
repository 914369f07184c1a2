import type { WritClient } from '../../client/client.js';
import type { Config } from '../../config/config.js';
import { WritError } from '../../shared/errors.js';
import { targetOfRule } from '../../shared/network/model-apis.js';
import { parseRule } from '../../shared/network/rule.js';
import { secretsNamedIn } from '../../shared/secrets/template.js';
import { printLines } from '../print.js';

/**
 * Makes sure that the secrets behind a preset's rules are stored, before anything is installed. A missing key is
 * taken from the variable that the agent's CLI would have read, such as ANTHROPIC_API_KEY.
 */
export async function ensureKeys(client: WritClient, config: Config, rules: string[]): Promise<void> {
  // A shared gateway has its own targets, and reports a missing secret itself. A personal key is never sent there.
  if (process.env.WRIT_URL || process.env.WRIT_TOKEN) return;
  const stored = (await client.listSecrets()).filter(({ user }) => !user).map(({ name }) => name);
  for (const { place } of rules.map((rule) => parseRule(rule))) {
    const target = 'name' in place ? targetOfRule(config.targets, place.name) : undefined;
    if (target?.kind !== 'http') continue;
    const needed = secretsNamedIn(target).filter((name) => !Object.hasOwn(config.secrets.minted, name));
    // With several secrets or variables, nothing says which variable holds which secret.
    const variable = needed.length === 1 && target.placeholders.length === 1 && target.placeholders[0];
    for (const name of needed.filter((one) => !stored.includes(one))) {
      const key = variable && process.env[variable]?.trim();
      if (!key) {
        const alternative = variable ? `, or set ${variable} and run this command again` : '';
        throw new WritError(
          'secret_missing',
          `The agent needs your API key for ${target.origin}. Run \`writ secret set ${name}\` and paste the key${alternative}. The agent never sees the key.`,
        );
      }
      await client.setSecret(name, key);
      stored.push(name);
      await printLines(
        [`writ: stored $${variable} as the secret ${name}. \`writ secret set ${name}\` replaces it.`],
        'stderr',
      );
    }
  }
}
