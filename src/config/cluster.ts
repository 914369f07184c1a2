import { hostname } from 'node:os';
import { z } from 'zod';
import { duration, parsedBy, port, shortName, tenantName } from '../shared/fields.js';
import {
  certificateFile,
  fillVariables,
  orEmpty,
  pathIn,
  section,
  textFile,
  timeLimit,
  withVariables,
} from './fields.js';
import { gatewayOrigin } from './gateway-url.js';
import type { Home } from './home.js';

const postgresUrl = parsedBy((text) => {
  // Percent-encode variables before the "@", because a password may contain any character.
  const url = fillVariables(text, (value, at) =>
    at < text.lastIndexOf('@') ? encodeURIComponent(value) : value,
  );
  if (/^postgres(ql)?:\/\//.test(url)) return url;
  throw new Error('must be a postgres:// URL');
});

const count = z.int().min(1).max(1_000_000);
const countOrZero = z.int().min(0).max(100_000);

/** The sections of writ.yaml for the ledger, Temporal, the gateway, this host and quotas. */
export function clusterSections(home: Home) {
  const pem = textFile(home).transform(({ text }) => text);
  const tls = z
    .strictObject({
      ca: certificateFile(home).optional(),
      cert: pem.optional(),
      key: pem.optional(),
      serverName: z.string().optional(),
    })
    .refine(({ cert, key }) => !cert === !key, 'takes cert and key together');
  return {
    ledger: section({ postgres: postgresUrl.optional(), connections: z.int().min(2).max(1000).default(10) }),
    temporal: section({
      port: port.optional(),
      uiPort: port.optional(),
      uiUrl: withVariables
        .pipe(z.url({ protocol: /^https?$/, error: 'must be an http or https URL' }))
        .optional(),
      address: z
        .string()
        .regex(/^[\w.:[\]-]+:\d{1,5}$/, 'must be host:port')
        .optional(),
      namespace: z.string().min(1).optional(),
      tls: z.union([z.boolean(), tls], 'must be true, false or { ca, cert, key, serverName }').optional(),
      apiKey: withVariables.optional(),
      encrypt: z.boolean().default(false),
      keyFile: pathIn(home).default(home.historyKey),
    })
      .refine(
        ({ address, port, uiPort }) => !(address && (port || uiPort)),
        'takes either address, or the ports of the embedded server',
      )
      .refine(
        ({ address, namespace, tls, apiKey }) => address || !(namespace || tls || apiKey),
        'must set address when namespace, tls or apiKey is set',
      ),
    gateway: section({
      listen: z.union([z.ipv4(), z.ipv6()], 'must be an IP address').default('127.0.0.1'),
      port: port.optional(),
      url: withVariables.pipe(gatewayOrigin).optional(),
    }),
    host: section({
      name: shortName.default(hostname()),
      slots: z.int().min(1).max(10_000).default(128),
      lostAfter: duration.default(900_000).refine((afterMs) => afterMs >= 15_000, 'must be at least 15s'),
      drainFor: timeLimit.default(0),
    }),
    quotas: section({
      tenant: section({
        running: count.default(64),
        queued: countOrZero.default(1000),
        environments: countOrZero.default(256),
      }),
      run: section({ running: count.optional(), queued: countOrZero.optional() }),
      tenants: orEmpty(
        z.record(
          tenantName,
          section({
            running: count.optional(),
            queued: countOrZero.optional(),
            environments: countOrZero.optional(),
          }),
        ),
      ),
    }),
  };
}
