import { html } from 'hono/html';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import { assetUrls } from '../assets.js';
import type { PageContext, Viewer } from '../viewer.js';
import { form } from './parts.js';
import { type Content, type Html, line, plain } from './text.js';

const TABS = [
  ['Inbox', '/console'],
  ['Operations', '/console/operations'],
  ['Environments', '/console/environments'],
  ['Health', '/console/health'],
] as const;

interface PageOptions {
  /** The title of the browser's tab. The content brings its own h1. */
  title: string;
  tab?: (typeof TABS)[number][0];
  status?: ContentfulStatusCode;
  /** The page that live parts are read from. Default: this one. Give it when answering a posted form. */
  liveUrl?: string;
}

function navigation(viewer: Viewer, current: PageOptions['tab']): Html {
  const { name, role } = viewer.caller;
  const tabs = TABS.map(
    ([label, page]) =>
      html`<a href="${viewer.href(page)}" aria-current="${label === current ? 'page' : 'false'}">${label}</a>`,
  );
  return html`<nav aria-label="Console">${tabs}</nav>
    <div class="account">
      <span>${line(name ?? role, 30)} · ${line(viewer.tenant, 30)}</span>
      ${form(viewer, '/console/logout', html`<button class="quiet">Log out</button>`)}
    </div>`;
}

/** Answers with a whole page. */
export function page(
  context: PageContext,
  { title, tab, status = 200, liveUrl }: PageOptions,
  ...content: Content[]
): Response | Promise<Response> {
  // The login page and some error pages have no session.
  const viewer = context.var.viewer as Viewer | undefined;
  return context.html(
    html`<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <meta name="robots" content="noindex">
  <title>${plain(title)} · Writ</title>
  <link rel="icon" href="${assetUrls['icon.svg']}">
  <link rel="stylesheet" href="${assetUrls['console.css']}">
  <link rel="stylesheet" href="${assetUrls['operations.css']}">
  <link rel="stylesheet" href="${assetUrls['overview.css']}">
  <script type="module" src="${assetUrls['console.js']}"></script>
</head>
<body data-live-url="${liveUrl}">
  <a class="skip" href="#main">Skip to content</a>
  <header><div class="bar">
    <span class="brand"><img src="${assetUrls['icon.svg']}" alt="" width="22" height="22">Writ</span>
    ${viewer && navigation(viewer, tab)}
  </div></header>
  <main id="main" class="stack" tabindex="-1">
    <div id="offline" class="notice warn" role="status" hidden>This page cannot update, so it may be out of date. Trying again…</div>
    ${content}
  </main>
</body>
</html>`,
    status,
  );
}
