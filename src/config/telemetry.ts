import { z } from 'zod';
import { headerName, webAddress } from '../shared/fields.js';
import { orEmpty, section, withVariables } from './fields.js';

const price = z.number().min(0).optional();

/** The sections of writ.yaml for metrics, traces and the report. */
export const telemetrySections = {
  telemetry: section({
    metricsToken: withVariables
      .refine((token) => /^[!-~]{16,}$/.test(token), 'must be at least 16 characters, with no space')
      .optional(),
    traces: z
      .strictObject({ url: webAddress, headers: orEmpty(z.record(headerName, withVariables)) })
      .optional(),
  }),
  prices: section({
    currency: z.string().min(1).max(10).default('USD'),
    operation: price,
    cpuHour: price,
    memoryGbHour: price,
    egressGb: price,
    artifactGb: price,
  }),
};
