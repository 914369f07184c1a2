// The console works without this script. It logs in from a link, rewords times, and keeps live parts current.

const POLL_MS = 2000;
const TIMEOUT_MS = 15_000;
const UNITS = [
  ['day', 86_400],
  ['hour', 3600],
  ['minute', 60],
];
const relative = new Intl.RelativeTimeFormat('en');

function logInFromLink() {
  const form = document.getElementById('login');
  if (!form || !/^#[\w-]{43}$/.test(location.hash)) return;
  form.elements.secret.value = location.hash;
  // Take the secret out of the address bar and the history.
  history.replaceState(null, '', location.pathname + location.search);
  form.submit();
}

function rewordTimes() {
  for (const element of document.querySelectorAll('time')) {
    const at = new Date(element.dateTime);
    const seconds = (at - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const soon = seconds > 5 ? 'in under a minute' : 'just now';
    const words = unit ? relative.format(Math.round(seconds / length), unit) : soon;
    if (element.textContent !== words) element.textContent = words;
    element.title = at.toLocaleString();
  }
}

/** Pairs each element of a part with a key that finds the same element in the part's next version. */
function keyedControls(part) {
  const counts = new Map();
  return [...part.querySelectorAll('a, button, input, select, textarea, summary')].map((element) => {
    const label = element.id || element.getAttribute('href') || element.name || element.textContent;
    const key = `${element.tagName} ${element.form?.getAttribute('action')} ${label}`;
    counts.set(key, (counts.get(key) ?? 0) + 1);
    return [`${key} ${counts.get(key)}`, element];
  });
}

/** Replaces a part's content, and keeps what the person has typed, opened or focused. */
function replacePart(part, fresh) {
  const before = new Map(keyedControls(part));
  const focused = document.activeElement;
  part.replaceChildren(...fresh.childNodes);
  for (const [key, element] of keyedControls(part)) {
    const old = before.get(key);
    if (!old) continue;
    if (element.matches('summary')) element.parentElement.open = old.parentElement.open;
    else if (element.matches('[type=radio], [type=checkbox]')) element.checked = old.checked;
    else if (element.matches('input:not([type=hidden]), select, textarea')) element.value = old.value;
    if (old === focused) element.focus({ preventScroll: true });
  }
}

/** Each live part's HTML as the server last sent it. */
const served = new Map([...document.querySelectorAll('[data-live]')].map((part) => [part, part.innerHTML]));

async function refresh() {
  const url = document.body.dataset.liveUrl || location.href;
  const response = await fetch(url, {
    headers: { 'Writ-Refresh': '1' },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  // The session has ended. The login page leads back here.
  if (response.redirected) return location.assign(response.url);
  if (!response.ok) throw new Error(`The gateway answered ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  document.title = page.title;
  for (const [part, last] of served) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === last) continue;
    served.set(part, fresh.innerHTML);
    replacePart(part, fresh);
  }
}

async function keepCurrent() {
  rewordTimes();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (served.size > 0 && !document.hidden) {
    const offline = document.getElementById('offline');
    offline.hidden = await refresh().then(
      () => true,
      () => false,
    );
  }
  keepCurrent();
}

addEventListener('hashchange', logInFromLink);
logInFromLink();
keepCurrent();
