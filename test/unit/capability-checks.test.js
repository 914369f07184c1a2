import { expect, test } from 'vitest';
import { capabilitySchema } from '../../dist/request/capabilities.js';
import { validate } from '../../dist/shared/validate.js';

const text = { type: 'string' };
const input = {
  required: ['id', 'address', 'items', 'either'],
  properties: {
    id: text,
    size: { ...text, default: 'small' },
    address: { type: 'object', required: ['city'], properties: { city: text, floor: text } },
    items: { type: 'array', items: text },
    either: { anyOf: [{ type: 'object', required: ['a'], properties: { a: text } }] },
  },
};
const post = (json) => ({
  actionType: 'http',
  actionPayload: { method: 'POST', url: 'http://shop.test/', json },
});
const check = (more) => () =>
  validate(capabilitySchema, { input, action: post({}), ...more }, 'invalid_config', 'It');

test.each([
  'input.id',
  'input.size',
  'input.address.city',
  "input['address']",
  'input.items[0]',
  'input.either.a',
])('{{%s}} is accepted in an action and in a key', (name) => {
  expect(check({ action: post(`{{${name}}}`), key: `order/{{${name}}}` })).not.toThrow();
});

const lookup = {
  probe: { actionType: 'http', actionPayload: { url: 'http://shop.test/{{operationId}}' } },
  expect: { '$.status': 200 },
};

test.each([
  [{ action: post('{{input.address.floor}}') }, /json: .* names the optional field floor/],
  [{ action: post('{{input.address.town}}') }, /names no field of the input \(there are: city, floor\)/],
  [{ action: post('{{input.constructor}}') }, /names no field/],
  [{ key: { '{ input.id }': null } }, /key: must be text in quotes/],
  [{ key: '{{input.id}}-{{operationId}}' }, /key: must be the same for every try/],
  [{ key: '{{input.id}}-{{inpt.size}}' }, /key: holds a misspelt placeholder/],
  [{ repeatWindow: 3600 }, /repeatWindow: .* is not a duration/],
  [{ recovery: { lookup: { probe: lookup.probe } } }, /lookup.expect: is required, unless there is a `find`/],
  [
    {
      action: undefined,
      routes: [
        { name: 'a', action: post('{{operationId}}') },
        { name: 'b', action: post({}) },
      ],
      recovery: { lookup },
    },
    /which routes\[1\].action never sends/,
  ],
])('a capability with %j is refused', (more, message) => {
  expect(check(more)).toThrow(message);
});
