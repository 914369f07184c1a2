import { parsedBy } from '../shared/fields.js';

/** The URL at which programs on this machine reach a gateway that listens on `listen` and `port`. */
export function gatewayUrlOf(listen: string | undefined, port: number): string {
  const host = !listen || ['0.0.0.0', '::'].includes(listen) ? '127.0.0.1' : listen;
  return `http://${host.includes(':') ? `[${host}]` : host}:${port}`;
}

/** `gateway.url`: the origin at which people's browsers reach the gateway. */
export const gatewayOrigin = parsedBy((text) => {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text))
    throw new Error('must be an http:// or https:// URL');
  const { href, origin } = new URL(text);
  if (href !== `${origin}/`)
    throw new Error('must be only a scheme, a host and a port, such as https://writ.example.com');
  return origin;
});
