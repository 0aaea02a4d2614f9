// The numbers between two bounds, digit by digit. Reading a decimal as a double never changes the order of two
// numbers, so a text that lies between the bounds' own texts is read as a number between the bounds.
import type { Builder } from '../grammar/builder.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { above, below, type Decimal, decimalOf, digitAt, topOf } from './decimal.js';

export interface NumberRange {
  /** Both are allowed. */
  low: number;
  high: number;
  /** Every number is a multiple of this. */
  step: Decimal | undefined;
  /** Whether integers are ruled out. */
  isFractional: boolean;
  /** Whether each number must have only one text. */
  isCanonical: boolean;
}

/** A multiple needs states for each remainder, and so this bounds a step's digits. */
export const MAX_STEP_DIGITS = 2048n;
/** A double tells apart all decimals with this many digits. */
const EXACT_DIGITS = 15;
/**
 * Unless a bound asks for more. With no limit, a small model could write digits for ever. Ajv finds 10²¹ itself no
 * multiple of 1.
 */
const MAX_PLAIN = below(1e21);
/** Where doubles must be told apart, numbers with no step of their own get this one. */
const MILLIONTH = decimalOf(1e-6);
const ONE = decimalOf(1);
const ZERO = 48;

type Kind = Partial<Omit<NumberRange, 'low' | 'high'>>;

/**
 * Numbers with no sign or exponent, whose first digit counts 10 to the `top`. A bound is given only while the digits
 * so far equal its own.
 */
function digitWriter(builder: Builder, { step, isFractional, isCanonical }: Kind, to: number) {
  const modulus = Number(step?.digits ?? 1);
  const unit = step?.exponent ?? -Infinity;
  const states = new Map<string, number>();

  function addDigits(
    from: number,
    place: number,
    first: number,
    rest: number,
    low?: Decimal,
    high?: Decimal,
  ) {
    const [lowDigit, highDigit] = [low ? digitAt(low, place) : 0, high ? digitAt(high, place) : 9];
    const last = place < unit ? 0 : highDigit;
    const targets: number[] = [];
    for (let digit = Math.max(first, lowDigit); digit <= last; digit++) {
      targets[digit] = after(
        place,
        place < unit ? rest : (10 * rest + digit) % modulus,
        digit === 0 && place < 0 && Boolean(isFractional || isCanonical),
        low && digit === lowDigit && low.exponent < place ? low : undefined,
        digit === highDigit ? high : undefined,
      );
    }
    builder.budget.spend(10);
    for (const target of new Set(targets)) {
      if (target === undefined) continue;
      // Digits with the same remainder need not be neighbours.
      for (let digit = targets.indexOf(target); digit >= 0; digit = targets.indexOf(target, digit + 1)) {
        const start = digit;
        while (targets[digit + 1] === target) digit++;
        builder.bytes(from, ZERO + start, ZERO + digit, target);
      }
    }
  }

  /** The state after the digit at `written`. */
  function after(written: number, rest: number, isPadded: boolean, low?: Decimal, high?: Decimal): number {
    // Past the last digit that matters, all places are alike.
    const place = Math.max(
      written,
      Math.min(-1, step?.exponent ?? 0, low?.exponent ?? 0, high?.exponent ?? 0),
    );
    const key = `${place} ${rest} ${isPadded} ${Boolean(low)} ${Boolean(high)}`;
    const known = states.get(key);
    if (known !== undefined) return known;
    const state = builder.state();
    states.set(key, state);
    if (place <= 0 && !low && !isPadded && !(isFractional && place === 0)) {
      let scaled = rest;
      for (let zeros = place - unit; step && zeros > 0; zeros--) scaled = (10 * scaled) % modulus;
      if (scaled === 0) builder.skip(state, to);
    }
    if (place !== 0) addDigits(state, place - 1, 0, rest, low, high);
    else if (unit < 0) addDigits(builder.text(state, '.'), -1, 0, rest, low, high);
    return state;
  }

  return (from: number, top: number, low?: Decimal, high?: Decimal) =>
    addDigits(from, top, Number(top > 0), 0, low, high);
}

function addPlain(builder: Builder, from: number, low: number, high: number, kind: Kind, to: number): void {
  if (low > high) return;
  const write = digitWriter(builder, kind, to);
  const [lowest, highest] = [decimalOf(low), decimalOf(high)];
  const [first, last] = [Math.max(topOf(lowest), 0), Math.max(topOf(highest), 0)];
  for (let top = first; top <= last; top++)
    write(from, top, top === first ? lowest : undefined, top === last ? highest : undefined);
}

/** Numbers such as 1.5e-7, whose first digit is not 0. */
function addScientific(builder: Builder, from: number, low: number, high: number): void {
  if (high < Number.MIN_VALUE) return;
  const [lowest, highest] = [decimalOf(Math.max(low, Number.MIN_VALUE)), decimalOf(high)];
  const [first, last] = [topOf(lowest), topOf(highest)];
  const mantissa = ({ digits }: Decimal) => ({ digits, exponent: 1 - `${digits}`.length });
  function addPowers(min: number, max: number, least: Decimal, most?: Decimal): void {
    const written = builder.state();
    digitWriter(builder, {}, written)(from, 0, least, most);
    const letter = builder.texts(written, ['e', 'E']);
    addPlain(builder, builder.texts(letter, ['', '0', '+', '+0']), Math.max(min, 0), max, { step: ONE }, END);
    addPlain(builder, builder.texts(letter, ['-', '-0']), Math.max(-max, 1), -min, { step: ONE }, END);
  }
  addPowers(first, first, mantissa(lowest), first === last ? mantissa(highest) : undefined);
  if (first === last) return;
  addPowers(first + 1, last - 1, ONE);
  addPowers(last, last, ONE, mantissa(highest));
}

/** The rule for numbers from `low` to `high`, which are not negative, without their sign. */
function magnitudes(builder: Builder, low: number, high: number, kind: Kind): number {
  const rule = builder.state();
  const { step, isCanonical } = kind;
  const isExact = step && (isCanonical || step.digits > 1n || step.exponent !== 0);
  const most = isExact
    ? Number(`${'9'.repeat(EXACT_DIGITS)}e${Math.min(step.exponent, 0)}`)
    : Math.min(Math.max(MAX_PLAIN, 1000 * low), Number.MAX_VALUE);
  // Past the safe integers a bound has been rounded, perhaps outwards, and a client may compare with the exact one.
  const isRounded = (bound: number) => bound > Number.MAX_SAFE_INTEGER && low < high;
  const plainHigh = Math.min(isRounded(high) ? below(high) : high, most);
  addPlain(builder, rule, isRounded(low) ? above(low) : low, plainHigh, kind, END);
  if (!step) addScientific(builder, rule, low, Math.min(high, Number.MAX_VALUE));
  return rule;
}

export class Numbers {
  readonly #builder: Builder;
  readonly #rules = new Map<string, number>();

  constructor(builder: Builder) {
    this.#builder = builder;
  }

  add(from: number, { low, high, step: given, isFractional, isCanonical }: NumberRange): void {
    const step = given ?? (isFractional || isCanonical ? MILLIONTH : undefined);
    const add = (state: number, least: number, most: number) => {
      if (least > most || least === Infinity) return;
      const key = `${least} ${most} ${step?.digits} ${step?.exponent} ${isFractional} ${isCanonical}`;
      const rule = memo(this.#rules, key, () =>
        magnitudes(this.#builder, least, most, { step, isFractional, isCanonical }),
      );
      this.#builder.skip(state, rule);
    };
    add(from, Math.max(low, 0), high);
    if (low < 0) add(this.#builder.text(from, '-'), Math.max(-high, step ? Number.MIN_VALUE : 0), -low);
  }
}
