const DECIMAL = /^([+-]?\d{1,1000})(?:\.(\d{1,1000}))?(?:e([+-]?\d{1,3}))?$/i;

interface Decimal {
  digits: bigint;
  exponent: number;
}

function toDecimal(value: unknown): Decimal | undefined {
  if (typeof value !== 'number' && typeof value !== 'string') return undefined;
  const [, whole, fraction = '', exponent = '0'] = DECIMAL.exec(String(value)) ?? [];
  if (whole === undefined) return undefined;
  return { digits: BigInt(whole + fraction), exponent: Number(exponent) - fraction.length };
}

/**
 * Compares two numbers or decimal strings exactly, giving -1, 0 or 1. Gives NaN if either value is not
 * numeric.
 */
export function compareDecimals(left: unknown, right: unknown): number {
  const a = toDecimal(left);
  const b = toDecimal(right);
  if (!a || !b) return Number.NaN;
  const scale = Math.min(a.exponent, b.exponent);
  const scaled = ({ digits, exponent }: Decimal): bigint => digits * 10n ** BigInt(exponent - scale);
  return Math.sign(Number(scaled(a) - scaled(b)));
}
