import { execFileSync, spawn } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { startSite } from './sites.js';

/** git's own HTTP backend behind a password, with one repository at /app.git. */
export async function startGitServer(folder, { tls, login, files }) {
  const [root, source] = [join(folder, 'git'), join(folder, 'source')];
  const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1' };
  const git = (cwd, ...args) =>
    execFileSync('git', ['-c', 'user.name=Test', '-c', 'user.email=test@writ.invalid', ...args], {
      cwd,
      env,
      stdio: 'pipe',
    })
      .toString()
      .trim();
  for (const path of [root, source]) mkdirSync(path);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(source, name), text);
  git(source, 'init', '-b', 'main');
  git(source, 'add', '.');
  git(source, 'commit', '-m', 'First');
  git(source, 'branch', 'old');
  git(source, 'commit', '--allow-empty', '-m', 'Second');
  git(root, 'clone', '--bare', source, 'app.git');

  const backend = async (request, response) => {
    if (request.headers.authorization !== `Basic ${Buffer.from(login).toString('base64')}`) {
      return response.writeHead(401, { 'WWW-Authenticate': 'Basic realm="git"' }).end();
    }
    const [path, query = ''] = request.url.split('?');
    const child = spawn('git', ['http-backend'], {
      env: {
        ...env,
        GIT_PROJECT_ROOT: root,
        GIT_HTTP_EXPORT_ALL: '1',
        REMOTE_USER: 'test',
        REQUEST_METHOD: request.method,
        PATH_INFO: path,
        QUERY_STRING: query,
        CONTENT_TYPE: request.headers['content-type'],
        HTTP_CONTENT_ENCODING: request.headers['content-encoding'],
        GIT_PROTOCOL: request.headers['git-protocol'],
      },
    });
    request.pipe(child.stdin.on('error', () => {}));
    const output = await buffer(child.stdout);
    const split = output.indexOf('\r\n\r\n');
    const headers = Object.fromEntries(
      output
        .toString('latin1', 0, split)
        .split('\r\n')
        .map((line) => line.split(': ')),
    );
    response.writeHead(Number.parseInt(headers.Status ?? '200', 10), headers).end(output.subarray(split + 4));
  };
  const site = await startSite({ tls, routes: { '*': backend } });
  return { ...site, git: (...args) => git(join(root, 'app.git'), ...args) };
}
