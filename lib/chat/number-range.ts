// EBNF for the numbers between two bounds. XGrammar's own lets 121 into 0 to 120, and 1.75 into 0 to 1.

/** Next to a bound, a number has at most this many decimals. */
const PLACES = 6;
const ONE = 10n ** BigInt(PLACES);
/** With no bound, a number still stays where doubles hold every integer. */
const MOST = 10n ** 15n * ONE - 1n;

const min = (a: bigint, b: bigint) => (a < b ? a : b);
const max = (a: bigint, b: bigint) => (a > b ? a : b);
const divideUp = (a: bigint, b: bigint) => (a + b - 1n) / b;

/** Sequences of digit classes that match from `low` to `high`, which have the same number of digits. */
function digits(low: string, high: string): string[][] {
  if (low === '') return [[]];
  const [first, last] = [Number(low[0]), Number(high[0])];
  const [lowRest, highRest] = [low.slice(1), high.slice(1)];
  const [zeros, nines] = ['0'.repeat(lowRest.length), '9'.repeat(lowRest.length)];
  const after = (from: number, to: number, rests: string[][]) =>
    from > to ? [] : rests.map((rest) => [`[${from}-${to}]`, ...rest]);
  if (first === last) return after(first, first, digits(lowRest, highRest));
  const [from, to] = [first + Number(lowRest !== zeros), last - Number(highRest !== nines)];
  return [
    ...(from > first ? after(first, first, digits(lowRest, nines)) : []),
    ...after(from, to, [Array.from(zeros, () => '[0-9]')]),
    ...(to < last ? after(last, last, digits(zeros, highRest)) : []),
  ];
}

/** The integers from `low` to `high`, with a point before their last `places` digits. */
function fixed(low: bigint, high: bigint, places: number): string[] {
  const choices: string[] = [];
  const text = (value: bigint) => String(value).padStart(places + 1, '0');
  for (let from = low; from <= high; ) {
    const to = min(high, 10n ** BigInt(text(from).length) - 1n);
    for (const classes of digits(text(from), text(to)))
      choices.push((places > 0 ? classes.toSpliced(-places, 0, '"."') : classes).join(' '));
    from = to + 1n;
  }
  return choices;
}

/** The bounds count millionths, and `low` is not negative. */
function unsigned(low: bigint, high: bigint, isInteger: boolean): string[] {
  if (low > high) return [];
  const exact = (from: bigint, to: bigint, places: number) => {
    const unit = 10n ** BigInt(PLACES - places);
    return from > to ? [] : fixed(divideUp(from, unit), to / unit, places);
  };
  if (isInteger) return exact(low, high, 0);
  // Any decimals may follow the integers from `start` to just before `end`.
  const start = divideUp(low, ONE);
  const end = max(start, (high === MOST ? high + 1n : high) / ONE);
  const edges = Array.from({ length: PLACES + 1 }, (_, places) => [
    ...exact(low, min(high, start * ONE - 1n), places),
    ...exact(end * ONE, high, places),
  ]);
  const whole = fixed(start, end - 1n, 0);
  return [...(whole.length > 0 ? [`(${whole.join(' | ')}) ("." [0-9] [0-9]*)?`] : []), ...edges.flat()];
}

/** The smallest count of millionths that satisfies the lower bound `bound`. */
function firstFrom(bound: unknown, isExclusive: boolean): bigint {
  if (typeof bound !== 'number' || bound <= -1e15) return -MOST;
  if (bound >= 1e15) return MOST + 1n;
  const text = bound.toFixed(PLACES);
  const isShort = isExclusive ? Number(text) <= bound : Number(text) < bound;
  return BigInt(text.replace('.', '')) + BigInt(isShort);
}

/** Undefined if no number fits. */
export function numberRange(schema: Record<string, unknown>, isInteger: boolean): string | undefined {
  const negated = (bound: unknown) => (typeof bound === 'number' ? -bound : undefined);
  // In JSON Schema draft 4, `exclusiveMinimum` is a boolean beside `minimum`. Later it is a bound of its own.
  const lowest = (bound: unknown, exclusive: unknown, flag: unknown) =>
    max(firstFrom(bound, flag === true), firstFrom(exclusive, true));
  const { minimum, maximum, exclusiveMinimum, exclusiveMaximum } = schema;
  const low = lowest(minimum, exclusiveMinimum, exclusiveMinimum);
  const high = -lowest(negated(maximum), negated(exclusiveMaximum), exclusiveMaximum);
  const negative = unsigned(max(1n, -high), -low, isInteger);
  const choices = unsigned(max(0n, low), high, isInteger);
  if (negative.length > 0) choices.push(`"-" (${negative.join(' | ')})`);
  return choices.length > 0 ? `(${choices.join(' | ')})` : undefined;
}
