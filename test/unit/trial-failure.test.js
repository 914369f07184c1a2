import { expect, test } from 'vitest';
import { explainTrialFailure } from '../../dist/sandboxes/bubblewrap/host.js';

const APPARMOR = 'kernel.apparmor_restrict_unprivileged_userns';
const ubuntu = (name) => (name === APPARMOR ? '1' : undefined);

test.each([
  [APPARMOR, '1', '0', 'bwrap: setting up uid map: Permission denied'],
  [APPARMOR, '1', '0', 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted'],
  ['kernel.unprivileged_userns_clone', '0', '1', 'bwrap: No permissions to create new namespace'],
  ['user.max_user_namespaces', '0', '15000', 'unshare: unshare failed: No space left on device'],
])('the remedy for %s=%s lasts a reboot', (name, now, wanted, words) => {
  const { remedy } = explainTrialFailure(words, (asked) => (asked === name ? now : undefined));
  const [, setting, file] = /^echo (\S+) \| sudo tee (\S+) && sudo sysctl -p \2$/.exec(remedy);
  expect(setting).toBe(`${name}=${wanted}`);
  expect(file).toMatch(/^\/etc\/sysctl\.d\/[\w-]+\.conf$/);
});

test.each([
  ['hold.sh: 10: install: not found', '`install`'],
  ['hold.sh: line 10: mount: command not found', '`mount`'],
  ['bwrap: execvp sh: No such file or directory', '`sh`'],
  ['mkdir: cannot create directory: No space left on device', 'what the error names'],
])('"%s" is not blamed on user namespaces', (words, named) => {
  const problem = explainTrialFailure(words, ubuntu);
  expect(problem.message).toContain(words);
  expect(problem.remedy).toContain(named);
  expect(JSON.stringify(problem)).not.toMatch(/namespace/);
});
