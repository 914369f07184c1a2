import { html } from 'hono/html';
import type { Viewer } from '../viewer.js';
import type { Content, Html } from './text.js';

export type Tone = 'good' | 'warn' | 'bad' | 'busy' | 'neutral';

const TONES: Record<string, Tone> = {
  verified: 'good',
  completed: 'good',
  approved: 'good',
  running: 'busy',
  pending: 'warn',
  unknown: 'warn',
  failed: 'bad',
  rejected: 'bad',
  denied: 'bad',
};

/** A status as a coloured label. */
export function badge(label: string, tone: Tone = TONES[label] ?? 'neutral'): Html {
  return html`<span class="badge ${tone}">${label}</span>`;
}

/** A time in UTC. The script rewords it as "5 minutes ago", and keeps that current. */
export function time(at: string): Html {
  return html`<time datetime="${at}">${at.slice(0, 19).replace('T', ' ')} UTC</time>`;
}

export function section(title: Content, ...content: Content[]): Html {
  return html`<section class="card"><h2>${title}</h2>${content}</section>`;
}

/** Labelled values. A row whose value is `undefined` or `false` is left out. */
export function facts(rows: [label: Content, value: Content][]): Html {
  const shown = rows.filter(([, value]) => value !== undefined && value !== false);
  return html`<dl class="facts">${shown.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`)}</dl>`;
}

/** A table. On a phone, each row becomes a list of labelled values. */
export function table(headings: string[], rows: Content[][]): Html {
  const cells = (row: Content[]): Html[] =>
    row.map((cell, index) => html`<td data-label="${headings[index]}"><div>${cell}</div></td>`);
  return html`<table>
    <thead><tr>${headings.map((heading) => html`<th scope="col">${heading}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}</tbody>
  </table>`;
}

export function notice(tone: Tone, content: Content): Html {
  return html`<div class="notice ${tone}" role="${tone === 'bad' ? 'alert' : 'status'}">${content}</div>`;
}

/** What stands in place of a list that has no items. */
export function empty(title: string, hint?: Content): Html {
  return html`<div class="empty"><p><strong>${title}</strong></p>${hint && html`<p>${hint}</p>`}</div>`;
}

/** A form that posts to a console path, with the session's CSRF token. */
export function form(viewer: Viewer, action: string, ...content: Content[]): Html {
  return html`<form method="post" action="${viewer.href(action)}"><input type="hidden" name="csrf" value="${viewer.csrfToken}">${content}</form>`;
}

/**
 * A part of a page that updates by itself. The script fetches the page again, and replaces the part if its HTML
 * has changed. What a person has typed, opened or focused in it is kept.
 */
export function live(id: string, ...content: Content[]): Html {
  return html`<div id="${id}" class="stack" data-live>${content}</div>`;
}
