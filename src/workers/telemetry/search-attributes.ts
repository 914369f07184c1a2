import { messageOf } from '../../shared/errors.js';
import { labelNames } from '../../shared/temporal-names.js';
import { type RoleContext, repeatInBackground } from '../roles/role.js';

const KEYWORD = 2;
const TRY_AGAIN_MS = 300_000;

/**
 * Registers Writ's search attributes, and returns a function that says whether Temporal has them. Only admins can add
 * them on Temporal Cloud, so Writ also works without them.
 */
export async function registerSearchAttributes(context: RoleContext): Promise<() => boolean> {
  const { temporal, log } = context;
  const { client, connection, namespace } = temporal;
  const areKnown = (): Promise<boolean> =>
    client.workflow.count(labelNames.map((name) => `${name} = ''`).join(' AND ')).then(
      () => true,
      () => false,
    );
  let known = false;
  const register = async (): Promise<void> => {
    known ||= await areKnown();
    if (known) return;
    const searchAttributes = Object.fromEntries(labelNames.map((name) => [name, KEYWORD]));
    await connection.operatorService
      .addSearchAttributes({ namespace, searchAttributes })
      .catch((error) =>
        log.warn(
          `To search by them, add the Keyword attributes ${labelNames.join(', ')} to Temporal (${messageOf(error)})`,
        ),
      );
    known = await areKnown();
  };
  await register();
  repeatInBackground(context, 'Adding search attributes', register, TRY_AGAIN_MS);
  return () => known;
}
