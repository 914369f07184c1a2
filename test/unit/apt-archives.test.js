import { expect, test } from 'vitest';
import { archiveFileAt, DISTRIBUTION_HOSTS } from '../../dist/egress/packages/apt/archives.js';
import { Rules } from '../../dist/egress/rules.js';
import { noAccess } from '../../dist/request/network-access.js';

// These are pure functions: no request is sent.
const [debian, ubuntu] = DISTRIBUTION_HOSTS.map((hosts) => `http://${hosts.replace('*', 'example')}`);
const INDEX = 'dists/stable/main/binary-amd64/by-hash/SHA256/0123abcd';
const sourceOf = (url, mirror) => archiveFileAt(new URL(url), mirror && new URL(mirror))?.source.href;

test.each([
  [`${debian}/debian/${INDEX}`, undefined, `${debian}/debian/${INDEX}`],
  [`${debian}/debian/${INDEX}?a=b`, 'https://mirror.test/apt/', `https://mirror.test/apt/debian/${INDEX}`],
  [
    `${debian}/debian-security/${INDEX}`,
    'https://mirror.test/debian/',
    `https://mirror.test/debian-security/${INDEX}`,
  ],
  [`${ubuntu}/ubuntu-ports/${INDEX}`, 'http://debian/', `http://debian/ubuntu-ports/${INDEX}`],
  [`https://mirror.test/apt/private/${INDEX}`, 'https://mirror.test/apt/', undefined],
  [`${debian}:8080/debian/${INDEX}`, undefined, undefined],
  [`${debian}.test/debian/${INDEX}`, undefined, undefined],
  [`${debian}//other.test/debian/${INDEX}`, undefined, undefined],
  [`${debian}/debian/pool/main/a/a/ab_1.orig.tar.gz`, undefined, undefined],
])('%s with the mirror %s comes from %s', (url, mirror, source) => {
  expect(sourceOf(url, mirror)).toBe(source);
});

test("a package's vendor is its archive's", () => {
  expect(archiveFileAt(new URL(`${ubuntu}/ubuntu/pool/main/g/gcc/g%2b%2b_13%7e1_amd64.deb`)).package).toEqual(
    {
      vendor: 'ubuntu',
      name: 'g++',
      file: 'g++_13~1_amd64.deb',
    },
  );
});

test("the rule apt opens a distribution's hosts for its archives only", () => {
  const read = (url) => ({ url: new URL(url), method: 'GET', headers: {} });
  const rules = new Rules({ ...noAccess(), registries: { apt: { scripts: false } } }, {}, []);
  const secure = new URL(debian.replace('http', 'https'));
  expect(rules.judge(read(`${debian}/debian/${INDEX}`))).toMatchObject({ registry: 'apt', writes: false });
  expect(() => rules.judgeName(secure)).not.toThrow();
  // No permit means that the proxy reads each request of the connection.
  expect(rules.judgeConnection(secure, new URL(`${debian}:443`))).toBeUndefined();
  expect(() => rules.judge(read(`${debian}/search`))).toThrow();
  expect(() => rules.judge({ ...read(`${debian}/debian/${INDEX}`), method: 'PUT' })).toThrow();
  expect(() => new Rules(noAccess(), {}, []).judge(read(`${debian}/debian/${INDEX}`))).toThrow('add "apt"');
});
