import { locateHome } from '../../config/home.js';
import { runStandalone } from '../../local/standalone.js';
import { port } from '../../shared/fields.js';
import { validate } from '../../shared/validate.js';

export const gateway = (): Promise<never> => runStandalone(locateHome(), 'gateway');

export function worker({
  role,
  healthPort,
}: {
  role: 'control' | 'host';
  healthPort?: string;
}): Promise<never> {
  const health =
    healthPort === undefined
      ? undefined
      : validate(port, Number(healthPort), 'invalid_request', '--health-port');
  return runStandalone(locateHome(), role, health);
}
