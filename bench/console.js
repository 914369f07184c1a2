import { shell } from '../test/support/stack.js';
import { fill } from './growth.js';
import { byTurns, median, ratio, timed, timeOf } from './measure.js';

const PAGES = { 'The inbox': '/console', 'The first page of operations': '/console/operations' };

/** Starts a stack whose ledger has `count` operations, and gives a way to time one of its pages. */
async function consoleWith(startStack, count) {
  const stack = await startStack();
  await timeOf(stack, shell('true'));
  await stack.cli(['down']);
  fill(stack, count - 1);
  await stack.up();
  const { url, token } = stack.status;
  const login = await fetch(`${url}/console/login`, {
    method: 'POST',
    body: new URLSearchParams({ secret: token }),
    redirect: 'manual',
  });
  const headers = { Cookie: login.headers.get('Set-Cookie').split(';')[0] };
  return (path) =>
    timed(async () => {
      const response = await fetch(url + path, { headers, redirect: 'error' });
      const page = await response.text();
      if (!response.ok) throw new Error(page);
    });
}

export async function consolePages({ startStack }) {
  const small = await consoleWith(startStack, 100);
  const large = await consoleWith(startStack, 100_000);
  const lines = [];
  for (const [name, path] of Object.entries(PAGES)) {
    const times = await byTurns(
      { small: () => small(path), large: () => large(path) },
      { rounds: 100, warmUps: 20 },
    );
    lines.push(
      ratio(`${name} with 100,000 operations, against 100`, median(times.large), median(times.small), 'ms', {
        atMost: 2,
      }),
    );
  }
  return lines;
}
