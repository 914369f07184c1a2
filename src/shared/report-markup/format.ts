import ms from 'ms';
import type { Concern, Report } from '../report.js';

export const NONE = '–';

export const formatCount = (value: number): string => value.toLocaleString('en');
export const percent = (share?: number): string =>
  share === undefined ? NONE : `${Number((100 * share).toFixed(1))}%`;
export const formatDuration = (durationMs?: number): string => {
  if (durationMs === undefined) return NONE;
  return durationMs < 1000 ? `${Math.round(durationMs)} ms` : `${Number((durationMs / 1000).toFixed(1))} s`;
};
export const minuteOf = (time: string): string => time.slice(0, 16).replace('T', ' ');
export const money = (amount: number | undefined, currency: string): string => {
  if (amount === undefined) return NONE;
  const digits =
    amount < 1 ? { maximumSignificantDigits: 3 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `${amount.toLocaleString('en', digits)} ${currency}`;
};
export const ageOf = ({ since }: Concern, { madeAt }: Report): string =>
  ms(Math.max(1000, Date.parse(madeAt) - Date.parse(since)), { long: true });
