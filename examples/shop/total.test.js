import assert from 'node:assert/strict';
import { test } from 'node:test';
import { total } from './total.js';

test('a discount is a share of the total', () => {
  assert.equal(total([150, 50], 10), 180);
});
