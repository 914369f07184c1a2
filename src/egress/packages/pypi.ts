import { Parser } from 'htmlparser2';
import {
  type Ecosystem,
  lastSegment,
  type Page,
  pathBelow,
  type Release,
  strongest,
  timeOf,
} from './ecosystem.js';
import { POPULAR_PYPI } from './popular-pypi.js';

const PATH = /^([A-Za-z0-9][\w.-]{0,213})(?:\/([^/]*))?$/;

/** A file as the JSON form of the simple API gives it (PEP 691 and 700). */
interface Listed {
  filename: string;
  url: string;
  hashes?: Record<string, string>;
  'requires-python'?: string | null;
  'upload-time'?: string | null;
  yanked?: boolean | string;
}

const normalise = (name: string): string => name.toLowerCase().replace(/[-_.]+/g, '-');

export const pypi: Ecosystem = {
  name: 'pypi',
  // Only a wheel installs without being built.
  needsItsScripts: true,

  parse(url, mirror) {
    const [, name, file] = pathBelow(url, mirror)?.match(PATH) ?? [];
    return name ? { name: normalise(name), file: file || undefined } : undefined;
  },
  normalise,
  indexUrl: (name, mirror) => new URL(`${name}/`, mirror),
  accept: () => 'application/vnd.pypi.simple.v1+json, text/html;q=0.1',

  read(name, page, url) {
    const listed = new Map(
      listedIn(page, url).map((entry): [Release, Listed] => [
        {
          version: versionOf(name, entry.filename),
          file: entry.filename,
          url: new URL(entry.url, url).href,
          hash: strongest(entry.hashes ?? {}),
          publishedAt: timeOf(entry['upload-time']),
          runsScripts: !entry.filename.endsWith('.whl'),
        },
        entry,
      ]),
    );
    return {
      releases: [...listed.keys()],
      // Always answer in the HTML form (PEP 503), which every client reads.
      render: (kept, _, mirror) => ({
        type: 'text/html',
        text: `<!DOCTYPE html>\n${kept.map((release) => linkTo(`${mirror.href}${name}/`, release, listed.get(release))).join('\n')}\n`,
      }),
    };
  },

  popular: async () => ({ imitated: POPULAR_PYPI, known: [] }),
};

function listedIn({ type, text }: Page, base: URL): Listed[] {
  if (type?.includes('json')) return JSON.parse(text).files;
  const listed: Listed[] = [];
  new Parser({
    onopentag(tag, attributes) {
      if (tag !== 'a' || !attributes.href) return;
      const url = new URL(attributes.href, base);
      listed.push({
        filename: lastSegment(url.href),
        url: url.href,
        hashes: Object.fromEntries(new URLSearchParams(url.hash.slice(1))),
        'requires-python': attributes['data-requires-python'],
        'upload-time': attributes['data-upload-time'],
        yanked: attributes['data-yanked'] === '' || attributes['data-yanked'],
      });
    },
  }).end(text);
  return listed;
}

/** Extracts the version from a file name, which is the project's name, in any spelling, followed by the version. */
function versionOf(name: string, file: string): string {
  const project = new RegExp(`^${name.replaceAll('-', '[-_.]+')}-`, 'i');
  return file
    .replace(project, '')
    .replace(/\.(tar\.\w+|tgz|zip|whl|egg)$/, '')
    .replace(/-.*/s, '');
}

function linkTo(folder: string, { file, hash }: Release, listed: Listed | undefined): string {
  const attributes = {
    href: folder + encodeURIComponent(file) + (hash ? `#${hash.algorithm}=${hash.hex}` : ''),
    'data-requires-python': listed?.['requires-python'] ?? undefined,
    'data-yanked': listed?.yanked === true ? '' : listed?.yanked || undefined,
  };
  const given = Object.entries(attributes).flatMap(([key, value]) =>
    value === undefined ? [] : `${key}="${escapeHtml(value)}"`,
  );
  return `<a ${given.join(' ')}>${escapeHtml(file)}</a>`;
}

const escapeHtml = (text: string): string =>
  text.replace(/[<>&"]/g, (character) => `&#${character.charCodeAt(0)};`);
