import { z } from 'zod';

const NAME = '[A-Za-z0-9][\\w.-]{0,127}';
const REFERENCE = new RegExp(`\\$\\{secret:(${NAME})\\}`, 'g');

export const secretName = z
  .string()
  .regex(new RegExp(`^${NAME}$`), 'must be 1 to 128 letters, digits, "_", "." or "-"');

/** Text in writ.yaml that may name secrets. */
export const secretTemplate = z
  .string()
  .refine(
    (text) => !/\$\{|\$secret:|\{secret:/.test(text.replace(REFERENCE, '')),
    `has a reference that is not of the form \${secret:NAME}`,
  );

/** The secrets that a setting names, anywhere within it. */
export function secretsNamedIn(setting: unknown): string[] {
  return [
    ...new Set(Array.from((JSON.stringify(setting) ?? '').matchAll(REFERENCE), ([, name = '']) => name)),
  ];
}

export async function fillSecrets(
  template: string,
  lookUp: (name: string) => Promise<string>,
): Promise<string> {
  const values = new Map<string, string>();
  for (const name of secretsNamedIn(template)) values.set(name, await lookUp(name));
  return template.replace(REFERENCE, (_, name: string) => values.get(name) as string);
}

export interface SecretListing {
  name: string;
  /** Absent for a secret that the whole tenant uses. */
  user?: string;
  updatedAt: string;
}
