// A call's arguments as a row of keys and values, with no JSON around them.
import { END } from '../grammar/grammar.js';
import { overPlaces } from './any-order.js';
import { namedKeysOf, otherKeysOf } from './keys.js';
import type { Term } from './rules.js';
import type { Writing } from './writing.js';

/** Each list has the texts that may stand there. */
export interface ParameterSyntax {
  beforeKey: string;
  afterKey: { ofString: string; ofOther: string };
  afterValue: readonly string[];
  between: readonly string[];
  /** After the last parameter, if any. */
  ends: readonly string[];
  /** May follow the last value in place of `afterValue` and an end. */
  unclosedEnds: readonly string[];
  /** If given, a string has no quotes, and contains none of these. */
  stringEnds?: readonly string[];
  /** Whether the parser will take a bare text for a string under this key. */
  takesBareString(key: string | undefined): boolean;
}

/** From the end of the key. */
function addValue(
  from: number,
  key: string | undefined,
  term: Term,
  syntax: ParameterSyntax,
  writing: Writing,
): void {
  const { builder, notation } = writing;
  const { afterKey, stringEnds } = syntax;
  const shapes = writing.shapes.of(term);
  const bare =
    stringEnds && syntax.takesBareString(key) ? shapes.filter(({ type }) => type === 'string') : [];
  writing.addValues(builder.text(from, afterKey.ofString), bare, {
    quote: '',
    escapes: false,
    forbidden: stringEnds,
  });
  writing.addValues(
    builder.text(from, afterKey.ofOther),
    shapes.filter((shape) => !bare.includes(shape)),
    notation.strings,
  );
}

export function parametersRule(whole: Term, syntax: ParameterSyntax, writing: Writing): number {
  const { builder } = writing;
  const rule = builder.state();
  for (const shape of writing.shapes.of(whole)) {
    const named = shape.type === 'object' && namedKeysOf(shape, writing);
    if (!named) continue;
    const members = named.map(({ key, term, isRequired }) => {
      const member = builder.state();
      addValue(builder.text(member, syntax.beforeKey + key), key, term, syntax, writing);
      return { rule: member, isRequired };
    });
    for (const other of otherKeysOf(shape, false, writing, true)) {
      const member = builder.state();
      addValue(
        builder.call(builder.text(member, syntax.beforeKey), other.rule),
        undefined,
        other.term,
        syntax,
        writing,
      );
      members.push({ rule: member, isRequired: false });
    }
    const [afterValue, between, ends, unclosedEnds] = [
      syntax.afterValue,
      syntax.between,
      syntax.ends,
      syntax.unclosedEnds,
    ].map((texts) => {
      const own = builder.state();
      builder.texts(own, texts, END);
      return own;
    }) as [number, number, number, number];
    // A place's state comes straight after a value.
    const start = overPlaces(members, writing, ({ state, isFirst, isComplete }, moves) => {
      const closed = isFirst ? state : builder.call(state, afterValue);
      if (isComplete) builder.call(closed, ends, END);
      if (isComplete && !isFirst) builder.call(state, unclosedEnds, END);
      const atKey = isFirst ? state : builder.call(closed, between);
      for (const [member, next] of moves) builder.call(atKey, member, next.state);
    });
    builder.skip(rule, start);
  }
  return rule;
}
