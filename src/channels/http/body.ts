import type { Content } from '../../sandboxes/content.js';
import { contentOf } from '../../sandboxes/content.js';
import { formFields } from '../../shared/network/form-fields.js';
import type { ChannelContext } from '../channel.js';
import type { HttpPayload } from './action.js';

/** The body of an http action, and its default content type. */
export async function bodyOf(
  { method, body, json, form }: HttpPayload,
  resolve: ChannelContext['content'],
): Promise<[string?, Content?]> {
  if (json !== undefined) return ['application/json', contentOf(JSON.stringify(json))];
  if (form) {
    const pairs = Object.entries(form).flatMap(([name, value]) => formFields(name, value));
    return ['application/x-www-form-urlencoded', contentOf(new URLSearchParams(pairs).toString())];
  }
  if (body === undefined) return [undefined, /^(POST|PUT|PATCH)$/.test(method) ? contentOf('') : undefined];
  return [
    typeof body === 'string' ? 'text/plain; charset=utf-8' : 'application/octet-stream',
    await resolve(body),
  ];
}
