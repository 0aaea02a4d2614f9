// An object has its named keys in their order, and then any others. A call's arguments may come in any order.
import { hasTexts } from '../grammar/count-texts.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { overPlaces } from './any-order.js';
import { canBeBare, type NamedKey, namedKeysOf, type OtherKeys, otherKeysOf } from './keys.js';
import type { Term } from './rules.js';
import type { Shape } from './shape.js';
import { escaped } from './strings.js';
import { MAX_DISTINCT, type Writing } from './writing.js';

/** Counting takes states for each count, so a larger `maxProperties` is lowered to this. */
const MAX_COUNTED = 4096;

interface Members {
  named: readonly NamedKey[];
  others: readonly OtherKeys[];
  /** Whether the other keys are kept from repeating. If not, only the first of them counts towards `low`. */
  areDistinct: boolean;
  low: number;
  high: number;
}

/** A named key after the opening quote, which all keys share. */
function spellKey(key: string, writing: Writing): string {
  const { strings, hasBareKeys } = writing.notation;
  if (!hasBareKeys) return escaped(key, strings) + strings.quote;
  return canBeBare(key, writing) ? key : strings.quote + key + strings.quote;
}

function addMembers(
  from: number,
  { named, others, areDistinct, low, high }: Members,
  writing: Writing,
): void {
  const { builder, notation } = writing;
  const lastRequired = named.findLastIndex(({ isRequired }) => isRequired);
  const top = Math.max(high === Infinity ? low : high, 1);
  const addValue = (state: number, term: Term, to: number) =>
    builder.call(writing.blanks(writing.mark(state, ':')), writing.ruleOf(term), to);

  // A place is the next named key and the count of members so far. Its states are made as they are reached.
  const pending: (() => void)[] = [];
  const places = (fill: (state: number, index: number, count: number) => void) => {
    const states = new Map<string, number>();
    return (index: number, count: number) =>
      memo(states, `${index} ${count}`, () => {
        const state = builder.state();
        pending.push(() => fill(state, index, count));
        return state;
      });
  };
  // Past the named keys, `index` goes one further once another key has been written.
  const between = places((state, index, count) => {
    if (index > lastRequired && count >= low) writing.mark(state, '}', END);
    if (count === high) return;
    const open =
      areDistinct && index > named.length ? builder.ifNew(state, others[0]?.rule as number) : state;
    const comma = count > 0 ? writing.mark(open, ',') : open;
    builder.text(
      writing.blanks(comma),
      notation.hasBareKeys ? '' : notation.strings.quote,
      atKey(index, count),
    );
  });
  const atKey = places((state, index, count) => {
    const next = Math.min(count + 1, top);
    const member = named[index];
    if (member) {
      addValue(builder.text(state, spellKey(member.key, writing)), member.term, between(index + 1, next));
      if (!member.isRequired) builder.skip(state, atKey(index + 1, count));
    } else if (areDistinct || index === named.length || count >= low) {
      for (const { rule, term } of others) {
        const key = areDistinct ? builder.callNew(state, rule) : builder.call(state, rule);
        addValue(key, term, between(named.length + 1, next));
      }
    }
  });
  builder.text(from, '{', between(0, 0));
  for (let fill = pending.pop(); fill; fill = pending.pop()) fill();
}

function addInAnyOrder(
  from: number,
  named: readonly NamedKey[],
  others: readonly OtherKeys[],
  writing: Writing,
): void {
  const { builder, notation } = writing;
  const memberOf = (term: Term, isRequired: boolean, addKey: (rule: number) => number) => {
    const rule = builder.state();
    builder.call(writing.blanks(writing.mark(addKey(rule), ':')), writing.ruleOf(term), END);
    return { rule, isRequired };
  };
  const members = [
    ...named.map(({ key, term, isRequired }) =>
      memberOf(term, isRequired, (rule) => builder.text(rule, spellKey(key, writing))),
    ),
    ...others.map((other) => memberOf(other.term, false, (rule) => builder.call(rule, other.rule))),
  ];
  const start = overPlaces(members, writing, ({ state, isFirst, isComplete }, moves) => {
    const spaced = writing.blanks(state);
    if (isComplete) builder.text(spaced, '}', END);
    const before = isFirst ? spaced : writing.blanks(builder.text(spaced, ','));
    const atKey = builder.text(before, notation.hasBareKeys ? '' : notation.strings.quote);
    for (const [rule, next] of moves) builder.call(atKey, rule, next.state);
  });
  builder.text(from, '{', start);
}

/** The schema's order, and those others that a model is likely to choose. */
function ordersOf(named: NamedKey[], { logic, notation }: Writing): NamedKey[][] {
  // A model starts with a union's tag. If that came only later, it would rule out the branches with keys before it.
  const tags = named.filter(({ term, isRequired }) => isRequired && logic.outlineOf(term).values?.size === 1);
  const others = [[...new Set([...tags, ...named])]];
  // As Jinja's `dictsort` orders them.
  if (notation.hasBareKeys)
    others.push(named.toSorted((a, b) => (a.key.toLowerCase() < b.key.toLowerCase() ? -1 : 1)));
  return [named, ...others.filter((order) => order.some((member, index) => member !== named[index]))];
}

/** Adds a shape's objects from `from` to `END`. */
export function addObjects(from: number, shape: Shape, writing: Writing): void {
  const { builder } = writing;
  const named = namedKeysOf(shape, writing);
  if (!named) return;
  const required = named.filter(({ isRequired }) => isRequired).length;
  const lacking = shape.low - required;
  const others = otherKeysOf(shape, lacking > 1, writing);
  const [only, second] = others;
  const areDistinct =
    lacking > 1 &&
    lacking <= MAX_DISTINCT &&
    only !== undefined &&
    !second &&
    hasTexts(builder.finish(only.rule), lacking, builder.budget);
  const most = areDistinct ? named.length + MAX_DISTINCT : Infinity;
  const isBound = shape.high < (only ? Infinity : named.length);
  const high = Math.min(isBound ? Math.min(shape.high, named.length + MAX_COUNTED) : Infinity, most);
  if (writing.notation.isUnordered && lacking <= 0 && !isBound) {
    addInAnyOrder(from, named, others, writing);
  } else {
    for (const order of ordersOf(named, writing))
      addMembers(
        from,
        { named: order, others, areDistinct, low: lacking > 0 ? shape.low : 0, high },
        writing,
      );
  }
}
