import { STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { Blocked } from '../../egress/blocked.js';
import type { Answer } from '../../egress/egress-client.js';
import type { Content } from '../../sandboxes/content.js';
import { previewOutput, readRange } from '../../sandboxes/output/output.js';
import { OutputFile } from '../../sandboxes/output/output-file.js';
import { WritError } from '../../shared/errors.js';
import { HEADER_VALUE } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { isReadMethod } from '../../shared/network/intent.js';
import { isDownload, SNIFFED_BYTES } from '../../shared/network/media-type.js';
import { urlOf } from '../../shared/network/rule.js';
import type { HttpTarget } from '../../shared/network/targets.js';
import { isUnclearStatus } from '../../shared/network/write-answers.js';
import type { Outcome } from '../../shared/outcome.js';
import type { RemoteContext } from '../channel.js';
import { contentWithheld } from '../common/content-withheld.js';
import { retryAfterMsOf, spoolDecoded, spoolMasked } from '../common/remote/answers.js';
import { parseLargeBody } from '../common/remote/large-body.js';
import { SendAttempt } from '../common/remote/send-attempt.js';
import type { Destination } from '../define-action.js';
import { defineChannel } from '../define-channel.js';
import { type HttpPayload, http, lowerCased } from './action.js';
import { bodyOf } from './body.js';

type Context = RemoteContext<Destination<HttpTarget>>;

const REDIRECTS = [301, 302, 303, 307, 308];
/** The headers kept on a redirect to another origin. Any other header may be a credential. */
const CROSS_ORIGIN_HEADERS = /^(accept|accept-language|content-type|user-agent|range)$/;

interface Hop {
  url: URL;
  method: string;
  headers: Record<string, string>;
  body?: Content;
}

export const channel = defineChannel(http, {
  perform(payload, context) {
    const url = urlOf(payload.url) ?? new URL(payload.url);
    return SendAttempt.run(context, `${payload.method} ${url.host}${url.pathname}`, async (sendAttempt) => {
      let hop = await firstHop(payload, url, context);
      for (let redirects = 0; ; redirects++) {
        const next = await send(hop, redirects, sendAttempt, context);
        if ('effect' in next) return next;
        hop = next;
      }
    });
  },
});

async function firstHop(payload: HttpPayload, url: URL, context: Context): Promise<Hop> {
  const { destination, idempotencyKey } = context;
  const [type, body] = await bodyOf(payload, context.content);
  const key = destination.writes && destination.target?.idempotency?.header.toLowerCase();
  const headers: Record<string, string> = {
    'user-agent': 'writ',
    accept: '*/*',
    ...(type && { 'content-type': type }),
    ...lowerCased(payload.headers),
    ...(key && { [key]: idempotencyKey }),
  };
  const [bad] = Object.entries(headers).find(([, value]) => !HEADER_VALUE.test(value)) ?? [];
  if (bad)
    throw new WritError(
      'invalid_request',
      `What was put into the ${bad} header is not one line of text. Send it in the body.`,
    );
  return { url, method: payload.method, headers, body };
}

async function send(
  hop: Hop,
  redirects: number,
  sendAttempt: SendAttempt,
  context: Context,
): Promise<Hop | Outcome> {
  const body = hop.body && { bytes: hop.body.bytes, stream: await hop.body.open() };
  const beforeSend = async (socket: Socket): Promise<void> => {
    if (redirects === 0)
      await sendAttempt.beforeSend(socket, { idempotency: context.destination.target?.idempotency });
  };
  return context.egressClient.request(
    { ...hop, body, beforeSend, signal: sendAttempt.signal },
    async (answer) => {
      if (redirects === 0) await context.sent();
      return (
        (redirects < limits.redirects && nextHop(hop, answer, context)) ||
        conclude(answer, redirects > 0 ? hop.url : undefined, sendAttempt, context)
      );
    },
  );
}

/** The request that follows a redirect, or undefined if the answer is final. */
function nextHop(
  hop: Hop,
  { status, headers: { location } }: Answer,
  { destination, resend }: Context,
): Hop | undefined {
  const isRedirect =
    REDIRECTS.includes(status) && location !== undefined && URL.canParse(location, hop.url.href);
  const url = isRedirect ? urlOf(new URL(location, hop.url).href) : undefined;
  if (!url) return undefined;
  const isSameOrigin = url.origin === hop.url.origin;
  const headers = Object.fromEntries(
    Object.entries(hop.headers).filter(([name]) => isSameOrigin || CROSS_ORIGIN_HEADERS.test(name)),
  );
  if (isReadMethod(hop.method)) return { ...hop, url, headers };
  if (status === 302 || status === 303) {
    const { 'content-type': _, ...bodiless } = headers;
    return { url, method: 'GET', headers: bodiless };
  }
  // Do not follow a write's 301, which does not say whether the write was applied. Do not follow a resend to
  // another origin either, because the idempotency key and `settleMs` mean nothing there.
  const isUnsafe = destination.writes && (status === 301 || (resend && !isSameOrigin));
  return isUnsafe ? undefined : { ...hop, url, headers };
}

async function conclude(
  answer: Answer,
  movedTo: URL | undefined,
  sendAttempt: SendAttempt,
  context: Context,
): Promise<Outcome> {
  const { status, headers } = answer;
  const redirectedTo = movedTo && sendAttempt.quoted(movedTo.origin + movedTo.pathname);
  const judged = verdictOf(answer, movedTo !== undefined, sendAttempt, context);
  const isRefusedWrite = judged.effect === 'none' && context.destination.writes;
  const verdict = {
    ...judged,
    summary: `${sendAttempt.what}${redirectedTo ? ` was redirected to ${redirectedTo}, which` : ''} answered ${status}${isRefusedWrite ? ': the target refused' : ''}`,
  };
  try {
    const raw = await spoolMasked(context, 'body', answer.body);
    const decoded = await spoolDecoded(context, raw, headers['content-type']);
    // Withhold a download that contains a secret, since masking would corrupt the file. A probe is exempt:
    // its body is only compared, and never saved.
    if ((raw.isMasked || decoded?.isMasked) && context.output) {
      const head = await readRange(new OutputFile(raw.file), 0, Math.min(raw.bytes, SNIFFED_BYTES));
      if (isDownload(headers, head)) {
        const result = {
          status,
          redirectedTo,
          headers,
          body: '',
          bytes: raw.bytes,
          truncated: true,
          withheld: true,
        };
        const error = contentWithheld(
          "The answer's body is a download that",
          'Remove the secret at the source',
        );
        return { ...verdict, result, error: verdict.error ?? error };
      }
    }
    // If a secret appeared only after decoding, the raw bytes still contain it, so save the decoded copy.
    const { bytes, uri, paths } = decoded?.isMasked ? decoded : raw;
    const { text, truncated } = await previewOutput(
      new OutputFile((decoded ?? raw).file),
      context.previewBytes,
    );
    const result: JsonObject = {
      status,
      redirectedTo,
      headers,
      body: truncated ? text : await parseLargeBody(text, headers['content-type'], context),
      bytes,
      truncated,
      uri,
    };
    return { ...verdict, result, answers: paths };
  } catch (error) {
    const result = { status, headers, body: '', truncated: true };
    // A refusal is certain even without its body. A success whose body broke off is an incomplete answer.
    if (verdict.error && context.destination.writes) return { ...verdict, result };
    if (!context.destination.writes || !isOverBudget(error)) throw error;
    const message =
      'It was applied, but its answer passes resourceBudget.egressMb. Read it with a request of its own.';
    return { ...verdict, result, error: { code: 'egress_blocked', message } };
  }
}

const isOverBudget = (error: unknown): boolean =>
  error instanceof Blocked && error.reason === 'budget_exceeded';

function verdictOf(
  { status, headers, loginFailure }: Answer,
  wasRedirected: boolean,
  sendAttempt: SendAttempt,
  { destination, resend }: Context,
): Outcome {
  const { writes, target } = destination;
  const isDone = (status >= 200 && status < 300) || (status === 304 && !writes);
  if (isDone) return { effect: writes ? 'applied' : 'none', summary: '', ranToEnd: true };
  const reportedText = `the answer was ${status} ${STATUS_CODES[status] ?? ''}`.trim();
  const retryAfterMs = retryAfterMsOf(headers['retry-after']);
  const problem = `${writes ? 'The target refused' : 'Nothing was changed'}: ${reportedText}`;
  const error = { code: 'http_error', message: `${problem}. Read result.body for the cause.` } as const;
  const isInProgress = writes && status === 409 && target?.idempotency !== undefined;
  // A server that redirected a write may also have applied it, so a later 4xx proves nothing.
  const isRefusal =
    status >= 400 && status < 500 && !(writes && (wasRedirected || isUnclearStatus(status, target)));
  if (isRefusal) {
    // A resend has no caller who could retry later, so it retries a 429 even without Retry-After.
    const isTransient = status === 429 && (retryAfterMs !== undefined || resend !== undefined);
    return {
      effect: 'none',
      basis: writes ? 'reported' : 'observed',
      summary: '',
      ranToEnd: true,
      problem,
      error: loginFailure ?? error,
      isTransient,
      retryAfterMs,
    };
  }
  const cause = isInProgress
    ? `${reportedText}, which under an idempotency key means still in progress`
    : reportedText;
  return {
    problem,
    ...sendAttempt.unclear(cause, error),
    isTransient: !writes && [502, 503, 504].includes(status),
    retryAfterMs,
  };
}
