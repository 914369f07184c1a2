import { type Document, type Node, nodeOf } from './document.js';

const MEDIA_TYPE = /^[\w*.+-]+\/[\w*.+-]+( *;[ -~]*)?$/;

/** The type without its parameters, such as a charset. */
export const essenceOf = (type: string): string => type.replace(/;.*/s, '').trim().toLowerCase();

export const isJsonType = (type: string): boolean => /[/+]json$|\/x-amz-json/.test(essenceOf(type));

/** The media types of a request body or a response that can go into a header. */
export const typesOf = ({ content }: Node): string[] =>
  Object.keys(nodeOf(content)).filter((type) => MEDIA_TYPE.test(type));

/** Plain JSON if it is among the types, or else the first other kind of JSON. */
export const jsonTypeAmong = (types: string[]): string | undefined =>
  types.find((type) => essenceOf(type) === 'application/json') ??
  types.find((type) => isJsonType(type) && !type.includes('*'));

/** The Accept header of an operation: JSON if a success can be that, or else every type that it can be. */
export function acceptOf(document: Document, responses: unknown): string | undefined {
  const types = Object.entries(nodeOf(responses)).flatMap(([status, response]) => {
    try {
      return status.startsWith('2') ? typesOf(document.resolved(response)) : [];
    } catch {
      // A broken reference in a response does not stop the request from being built.
      return [];
    }
  });
  return jsonTypeAmong(types) ?? ([...new Set(types)].join(', ') || undefined);
}
