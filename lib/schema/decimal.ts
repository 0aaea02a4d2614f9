// A double as the shortest decimal that is read back as it, which is what a schema's author wrote.

/** `digits` times 10 to the `exponent`. `digits` is not negative, and ends with no zero unless it is 0. */
export interface Decimal {
  digits: bigint;
  exponent: number;
}

function trimmed(digits: string, exponent: number): Decimal {
  const kept = digits.replace(/(?<=.)0+$/, '');
  return { digits: BigInt(kept), exponent: exponent + digits.length - kept.length };
}

/** Without its sign. */
export function decimalOf(value: number): Decimal {
  const [mantissa = '', power] = Math.abs(value).toExponential().split('e');
  const digits = mantissa.replace('.', '');
  return trimmed(digits, Number(power) - digits.length + 1);
}

/** The power of ten that the first digit counts. */
export const topOf = ({ digits, exponent }: Decimal) => exponent + `${digits}`.length - 1;
export const digitAt = (decimal: Decimal, place: number) =>
  Number(`${decimal.digits}`[topOf(decimal) - place] ?? 0);

function aligned(a: Decimal, b: Decimal): [a: bigint, b: bigint, exponent: number] {
  const exponent = Math.min(a.exponent, b.exponent);
  const scaled = (decimal: Decimal) => decimal.digits * 10n ** BigInt(decimal.exponent - exponent);
  return [scaled(a), scaled(b), exponent];
}

export function isMultiple(value: Decimal, step: Decimal): boolean {
  const [a, b] = aligned(value, step);
  return a % b === 0n;
}

/** Whether its denominator is a power of two. */
export const isExactInBinary = ({ digits, exponent }: Decimal) =>
  exponent >= 0 || digits % 5n ** BigInt(-exponent) === 0n;

export function leastCommonMultiple(first: Decimal, second: Decimal): Decimal {
  const [a, b, exponent] = aligned(first, second);
  let [divisor, rest] = [a, b];
  while (rest > 0n) [divisor, rest] = [rest, divisor % rest];
  return trimmed(`${(a / divisor) * b}`, exponent);
}

/** With no exponent. */
export function spelledOut(value: number): string {
  const { digits, exponent } = decimalOf(value);
  const text = `${digits}${'0'.repeat(Math.max(exponent, 0))}`.padStart(1 - exponent, '0');
  const point = text.length + Math.min(exponent, 0);
  return `${value < 0 ? '-' : ''}${text.slice(0, point)}${exponent < 0 ? '.' : ''}${text.slice(point)}`;
}

/** The next double up. */
export function above(value: number): number {
  if (value === 0 || value === Infinity) return value || Number.MIN_VALUE;
  const double = Float64Array.of(value);
  const bits = new BigInt64Array(double.buffer);
  bits[0] = (bits[0] as bigint) + (value > 0 ? 1n : -1n);
  return double[0] as number;
}

export const below = (value: number) => -above(-value);
