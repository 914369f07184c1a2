import { DiagLogLevel, diag, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { resourceFromAttributes } from '@opentelemetry/resources';
import { BatchSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import type { Logger } from 'pino';
import { firstWrongPhase } from '../../shared/first-wrong-phase.js';
import type { OperationRecord } from '../../shared/record.js';
import type { OperationIn } from '../../stores/ledger/operations/operation.js';
import { observe } from '../../stores/ledger/operations/views.js';

export interface Tracer {
  /** Exports an operation's spans, and returns the trace id. */
  record(
    operation: OperationIn<'released' | 'expired'>,
    facts: Record<string, string | undefined>,
    timeline: OperationRecord['timeline'],
  ): string;
  flush(): Promise<void>;
}

/**
 * Creates a tracer that exports to an OpenTelemetry collector. Spans are built from the ledger's timestamps
 * after an operation ends, so a trace is complete even if several workers ran the steps.
 */
export function openTracer(collector: { url: string; headers: Record<string, string> }, log: Logger): Tracer {
  const warn = (message: string): void => log.warn(`Traces: ${message}`);
  diag.setLogger({ error: warn, warn, info: warn, debug: warn, verbose: warn }, DiagLogLevel.WARN);
  const provider = new TracerProvider({
    resource: resourceFromAttributes({ 'service.name': 'writ' }),
    spanProcessors: [
      new BatchSpanProcessor({ exporter: new OTLPTraceExporter(collector), scheduledDelayMillis: 1000 }),
    ],
  });
  const tracer = provider.getTracer('writ');
  return {
    record(operation, facts, timeline) {
      const { actionType, traceparent, createdAt, finishedAt, releasedAt, observation, startedAt } =
        operation;
      const [, traceId, spanId, flags = ''] = traceparent?.split('-') ?? [];
      const caller =
        traceId && spanId
          ? trace.setSpanContext(ROOT_CONTEXT, {
              traceId,
              spanId,
              traceFlags: Number.parseInt(flags, 16),
              isRemote: true,
            })
          : ROOT_CONTEXT;
      const attributes = Object.fromEntries(
        Object.entries(facts).map(([name, value]) => [`writ.${name}`, value]),
      );
      const root = tracer.startSpan(
        `writ ${actionType}`,
        { kind: SpanKind.SERVER, startTime: new Date(createdAt), attributes },
        caller,
      );
      const failure = { code: SpanStatusCode.ERROR, message: observation?.error?.code };
      const wrong = observation && firstWrongPhase(observe(operation), startedAt !== undefined, timeline);
      // The ledger records when `settle` and `release` ended, and when the other steps began.
      const startOf = (at: number): Date =>
        new Date((timeline[at]?.phase === 'release' ? finishedAt : timeline[at]?.at) ?? releasedAt);
      timeline.forEach(({ phase }, at) => {
        const span = tracer.startSpan(phase, { startTime: startOf(at) }, trace.setSpan(caller, root));
        if (phase === wrong) span.setStatus(failure);
        span.end(startOf(at + 1));
      });
      if (observation?.error) root.setStatus(failure);
      root.end(new Date(releasedAt));
      return root.spanContext().traceId;
    },
    flush: () => provider.forceFlush().catch((error) => log.warn(error)),
  };
}
