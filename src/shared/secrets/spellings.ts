/** The characters that each common URL encoder leaves unescaped, besides letters, digits and `-_.`. */
const URL_SAFE_SETS = ['~', '~/', "~!*'()", '*', '', "~!*'();/?:@&=+$,#"];

const LINE_LENGTH = 76;
const LONGEST_WRAPPED = 4096;

const OPENSSH_HEADER = /^b3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQ.{0,28}$/;

const HTML_ESCAPES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;' };

/** The ways in which a server may write a value that it echoes. docs/secrets.md lists them. */
export function spellingsOf(value: string): Buffer[] {
  const bytes = Buffer.from(value);
  const hex = bytes.toString('hex');
  const json = JSON.stringify(value).slice(1, -1);
  const html = value.replace(/[&<>"]/g, (character) => HTML_ESCAPES[character] ?? '');
  const base64 = base64Cores(bytes);
  const texts = new Set([
    value,
    ...[hex, hex.toUpperCase()].flatMap((digits) => [digits, digits.replace(/../g, '%$&')]),
    json,
    asciiJson(json, /[^ -~]/g),
    asciiJson(json, /[<>&]/g),
    json.replaceAll('/', '\\/'),
    ...["'", '&#39;', '&#x27;'].map((apostrophe) => html.replaceAll("'", apostrophe)),
    ...base64.flatMap((core) => [core, core.replaceAll('+', '-').replaceAll('/', '_')]),
    ...base64.flatMap((core) => [core.replaceAll('/', '\\/'), encodeURIComponent(core)]),
    ...base64.flatMap(wrapped),
    ...urlEncodings(bytes),
    // Match each line of a private key by itself, since a key is often shown indented or with other line
    // ends.
    ...value.split(/\r?\n/).filter(isKeyMaterial),
  ]);
  // Add the Latin-1 encoding, which HTTP headers use, if it differs from UTF-8.
  const inHeader = /^[\0-\x7f]*$|[^\0-\xff]/.test(value) ? [] : [Buffer.from(value, 'latin1')];
  return [...Array.from(texts, (text) => Buffer.from(text)), ...inHeader];
}

/** The value in UTF-16 of either byte order, with a mask that is still `*` there. */
export function utf16SpellingsOf(value: string): { spelling: Buffer; mask: Buffer }[] {
  const littleEndian = (text: string): Buffer => Buffer.from(text, 'utf16le');
  return [littleEndian, (text: string) => littleEndian(text).swap16()].map((encode) => ({
    spelling: encode(value),
    mask: encode('*'),
  }));
}

/** Excludes separator lines, padding, and the line that opens every OpenSSH key, which other files have too. */
function isKeyMaterial(line: string): boolean {
  return /^[\w+/=-]{32,}$/.test(line) && new Set(line).size > 3 && !OPENSSH_HEADER.test(line);
}

/**
 * The base64 characters that depend only on the value, for each of its three alignments within a longer text.
 */
function base64Cores(bytes: Buffer): string[] {
  return [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString('base64')
      .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
  );
}

/**
 * The base64 text with line breaks at each possible position. MIME and the `base64` command wrap at 76
 * columns, so the position depends on what came before the value.
 */
function wrapped(core: string, offset: number): string[] {
  if (core.length > LONGEST_WRAPPED) return [];
  const skipped = Math.ceil((offset * 4) / 3);
  return Array.from({ length: LINE_LENGTH / 4 }, (_, groups) => 4 * groups + skipped).flatMap((column) => {
    const lines =
      ' '
        .repeat(column)
        .concat(core)
        .match(new RegExp(`.{1,${LINE_LENGTH}}`, 'g')) ?? [];
    return ['\n', '\r\n'].map((lineEnd) => lines.join(lineEnd).trimStart());
  });
}

function urlEncodings(bytes: Buffer): string[] {
  return URL_SAFE_SETS.flatMap((safe) => {
    const upper = bytes
      .toString('latin1')
      .replace(/[^\w.-]/g, (byte) =>
        safe.includes(byte) ? byte : `%${byte.charCodeAt(0).toString(16).padStart(2, '0').toUpperCase()}`,
      );
    const lower = upper.replace(/%../g, (escaped) => escaped.toLowerCase());
    return [upper, lower].flatMap((text) => [text, text.replaceAll('%20', '+')]);
  });
}

function asciiJson(json: string, escaped: RegExp): string {
  return json.replace(escaped, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
