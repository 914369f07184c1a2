import { expect, test } from 'vitest';
import { canonicalAddress } from '../../dist/egress/aws/address.js';
import { awsErrorFor } from '../../dist/egress/aws/error-answer.js';
import { bindingOf, requireUsable } from '../../dist/egress/oauth/login-target.js';
import { targetSchema } from '../../dist/shared/network/targets.js';

const aws = { region: 'eu-west-1', service: 's3', accessKeyId: 'id', secretAccessKey: 'key' };
const parse = (given) => targetSchema().safeParse({ origin: 'https://shop.test', ...given });

test.each([
  [{ aws, headers: { authorization: 'x' } }, 'aws', /Authorization header/],
  [{ aws, oauth: {} }, 'oauth', /Authorization header/],
  [{ aws, inspect: false }, 'inspect', /credentials/],
  [{ oauth: {}, inspect: false }, 'inspect', /credentials/],
  [{ aws: { ...aws, region: 'eu/west' } }, 'aws.region', /eu-west-1/],
  [{ oauth: { tokenUrl: 'https://login.test/token', clientId: 'a' } }, 'oauth', /both/],
  [{ oauth: { clientId: 'a', clientSecret: 'b' } }, 'oauth.clientSecret', /issuer/],
  [{ oauth: { redirectUri: 'https://shop.test/back' } }, 'oauth.redirectUri', /this machine/],
  [{ oauth: { redirectUri: 'localhost' } }, 'oauth.redirectUri', /URL/],
])('the settings %j are refused', (given, path, message) => {
  const [issue] = parse(given).error.issues;
  expect([issue.path.join('.'), issue.message]).toEqual([path, expect.stringMatching(message)]);
});

test.each([{ origin: 'https://other.test' }, { oauth: { issuer: 'https://other.test' } }])(
  'a login is not used after a change of %j',
  (change) => {
    const [before, after] = [{}, change].map((given) => parse({ oauth: {}, ...given }).data);
    const login = { accessToken: 'token', binding: bindingOf(before) };
    expect(requireUsable({ target: 'shop' }, before, login)).toBe(login);
    expect(() => requireUsable({ target: 'shop' }, after, login)).toThrow('`writ target login shop`');
  },
);

test.each([
  [
    's3',
    '/b//a+b/%7e%c3%bc(!)%2f?uploads&x=a+b%2B=;*',
    '/b//a%2Bb/~%C3%BC%28%21%29%2F?uploads&x=a%20b%2B%3D%3B%2A',
  ],
  ['lambda', '/functions/arn:aws%3Ax?X-Amz-Signature=00&a=', '/functions/arn:aws%3Ax?a='],
])('for %s, %s is sent as %s', (service, given, sent) => {
  expect(canonicalAddress(new URL(given, 'https://a.test'), { ...aws, service }).url.href).toBe(
    `https://a.test${sent}`,
  );
});

test('a URL that is not UTF-8 is not signed', () => {
  expect(() => canonicalAddress(new URL('https://a.test/100%'), aws)).toThrow('%25');
});

test.each([
  ['sqs', 'application/x-amz-json-1.0', '{"__type":"WritBlocked","message":"a <b>"}'],
  [
    'sts',
    'application/x-www-form-urlencoded',
    '<ErrorResponse><Error><Code>WritBlocked</Code><Message>a &#60;b&#62;</Message></Error></ErrorResponse>',
  ],
])('a refusal of a call to %s is worded as its errors are', (service, type, body) => {
  const authorization = `AWS4-HMAC-SHA256 Credential=id/20260101/eu-west-1/${service}/aws4_request, Signature=00`;
  expect(awsErrorFor({ authorization, 'content-type': type }, { status: 403, text: 'a <b>\n' }).body).toBe(
    body,
  );
});
