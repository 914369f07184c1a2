import { expect, test } from 'vitest';
import { writeIdentityOf } from '../../dist/egress/write-identity.js';

const FORM = 'application/x-www-form-urlencoded';
const identityOf = ({ url = 'http://shop.test/orders', body = '', ...more }) =>
  writeIdentityOf({ name: 'shop', method: 'POST', url: new URL(url), body: Buffer.from(body), ...more });
const multipart = (boundary, value) => ({
  type: `multipart/form-data; boundary=${boundary}`,
  body: `--${boundary}\r\nContent-Disposition: form-data; name="a"\r\n\r\n${value}\r\n--${boundary}--\r\n`,
});

test.each([
  [{ body: '{"a":1,"b":[2]}' }, { body: '\ufeff{ "b": [2.0],\r\n "a": 1 }', type: FORM }],
  [
    { body: 'a=x+y&b=2', type: FORM },
    { body: 'b=2&a=x%20y', type: `${FORM}; charset=utf-8` },
  ],
  [{ url: 'http://shop.test/orders?a=1&b=2' }, { url: 'http://shop.test:80/orders?b=2&a=1' }],
  [multipart('abc123', 'x'), multipart('def456', 'x')],
  [{ body: '['.repeat(100_000) }, { body: '['.repeat(100_000) }],
])('two spellings are one write (%#)', (one, other) => {
  expect(identityOf(one)).toEqual(identityOf(other));
});

test.each([
  [{ body: '{"id":9007199254740993}' }, { body: '{"id":9007199254740992}' }],
  [{ body: '{"a":1}' }, { body: '{"a":"1"}' }],
  [{ body: '[1,2]' }, { body: '[2,1]' }],
  [
    { body: 'a=1&a=2', type: FORM },
    { body: 'a=2&a=1', type: FORM },
  ],
  [{ body: [0xff] }, { body: [0xfe] }],
  [
    { body: [0xff], type: FORM },
    { body: [0xfe], type: FORM },
  ],
  [
    { body: 'a=%E9', type: FORM },
    { body: 'a=%E8', type: FORM },
  ],
  [multipart('abc123', 'x'), multipart('abc123', 'y')],
  [{ method: 'PUT' }, {}],
  [{ name: 'other' }, {}],
  [{ url: 'http://shop.test/orders?a=1' }, {}],
])('two writes are told apart (%#)', (one, other) => {
  expect(identityOf(one)).not.toEqual(identityOf(other));
});
