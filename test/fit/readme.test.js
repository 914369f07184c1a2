import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { startGitServer } from '../support/network/git-server.js';
import { startVerdaccio } from '../support/network/registries.js';
import { makeCertificates } from '../support/network/sites.js';
import { useWorld } from '../support/network/world.js';
import { mustRun, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { bundledFilesystemServer } from '../support/targets/bundles.js';

const README = readFileSync(join(ROOT, 'README.md'), 'utf8');
// `npm run test:package` runs `npm start`, and `npm test` is this.
const [installing, ...blocks] = Array.from(
  README.matchAll(/^```(\w+)\n(.*?)^```/gms),
  ([, language, text]) => ({ language, text }),
);

const PASSWORD = 'a password for git';
const world = useWorld(async (extended) => {
  mkdirSync(join(extended.folder, 'forge'));
  extended.forgeTls = makeCertificates(join(extended.folder, 'forge'), ['git.example.com']);
  extended.git = await startGitServer(extended.folder, {
    tls: extended.forgeTls,
    login: `agent:${PASSWORD}`,
    files: {
      'package.json': '{ "scripts": { "test": "true" } }',
      'package-lock.json': '{ "lockfileVersion": 3, "packages": {} }',
    },
  });
  extended.npm = await startVerdaccio(extended.folder);
  await extended.npm.publish(
    { name: '@modelcontextprotocol/server-filesystem', version: '1.0.0', bin: 'main.mjs' },
    { 'main.mjs': await bundledFilesystemServer() },
  );
});
const stack = useStack(() => world.stackOptions());
const at = (name) => join(stack().folder, name);
const options = () => ({
  cwd: stack().folder,
  env: { ...stack().env, PATH: `${at('bin')}:${process.env.PATH}` },
});

beforeAll(() => {
  for (const name of ['bin', 'node_modules']) mkdirSync(at(name));
  symlinkSync(join(ROOT, 'dist/cli/main.js'), at('bin/writ'));
  symlinkSync(ROOT, at('node_modules/writ'));
  cpSync(join(ROOT, 'examples'), at('examples'), { recursive: true });
});

const useOfServer = {
  async writ(call) {
    expect((await call('shell', { command: 'echo hello' })).result.stdout.text).toBe('hello\n');
  },
  async files(call) {
    await call('files_write_file', { path: '/workspace/a.txt', content: 'hello' });
    expect(await call('files_read_text_file', { path: '/workspace/a.txt' })).toEqual({ content: 'hello' });
    // The stack's end fails if a sandbox is left, and a paused server has none.
    await stack().cli(['env', 'pause', 'mcp.files']);
  },
};

const follow = {
  async yaml(text) {
    const [, name] = /^# (\S+)/.exec(text);
    if (!name.endsWith('/writ.yaml')) return writeFileSync(at(name), text);
    const { targets } = parse(text);
    if (targets.forge)
      Object.assign(targets.forge, { connectTo: world.git.address, ca: world.forgeTls.caFile });
    stack().configure(world.stackOptions({ targets, packages: { npm: { mirror: world.npm.url } } }).config);
  },
  sh: (text) =>
    mustRun(['sh', '-ec', text.replace(/ && (?=writ)/g, '\n')], { ...options(), input: PASSWORD }),
  async console(text) {
    const [command, ...printed] = text.split('\n');
    const shown = await mustRun(
      ['script', '-qc', `${command.slice('$ '.length)} 2>/dev/null`, '/dev/null'],
      options(),
    );
    const timeless = (output) => output.replaceAll('\r', '').replace(/[\d.]+ s\b/g, 'a time');
    expect(timeless(shown)).toBe(timeless(printed.join('\n')));
  },
  async json(text) {
    const client = new Client({ name: 'test', version: '1' });
    const [[name, server]] = Object.entries(JSON.parse(text).mcpServers);
    await client.connect(new StdioClientTransport({ ...server, ...options() }));
    const call = async (tool, given) =>
      (await client.callTool({ name: tool, arguments: given })).structuredContent;
    try {
      await useOfServer[name](call);
    } finally {
      await client.close();
    }
  },
  async js(text) {
    writeFileSync(at('main.mjs'), text);
    expect((await mustRun([process.execPath, 'main.mjs'], options())).trim()).toBe(/\/\/ (.*)/.exec(text)[1]);
  },
};

test('every example in the README runs, in order, and prints what it shows', async () => {
  expect([installing.text.match(/^npm \w+/gm), blocks.length > 5]).toEqual([['npm start', 'npm test'], true]);
  for (const { language, text } of blocks) await follow[language](text);
});

test('every link in the README and the docs leads to a file, and to a heading of it', () => {
  const anchorsOf = (file) =>
    Array.from(readFileSync(file, 'utf8').matchAll(/^#+ (.*)/gm), ([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const pages = ['README.md', ...readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)].filter(
    (page) => page.endsWith('.md'),
  );
  const broken = pages.flatMap((page) =>
    Array.from(readFileSync(join(ROOT, page), 'utf8').matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)).flatMap(
      ([link, path, anchor]) => {
        const file = join(ROOT, path ? join(dirname(page), path) : page);
        return existsSync(file) && (!anchor || anchorsOf(file).includes(anchor)) ? [] : [`${page}: ${link}`];
      },
    ),
  );
  expect(broken).toEqual([]);
});
