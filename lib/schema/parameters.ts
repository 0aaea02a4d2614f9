// A call's arguments as a row of tagged values, with no JSON around them. Only named keys are written.
import { END } from '../grammar/grammar.js';
import { namedKeysOf } from './keys.js';
import type { Term } from './rules.js';
import type { Writing } from './writing.js';

export interface ParameterTags {
  open: string;
  close: string;
  /** If given, a string has no quotes, and never contains this. */
  stringEnd: string | undefined;
}

/** Models write these as their templates do, with Python's `str`. */
const PYTHON = new Map<unknown, string>([
  [true, 'True'],
  [false, 'False'],
  [null, 'None'],
]);

function valueRule(term: Term, { stringEnd }: ParameterTags, writing: Writing): number {
  const { builder, notation } = writing;
  const rule = builder.state();
  const shapes = writing.shapes.of(term);
  writing.addValues(
    rule,
    shapes,
    stringEnd ? { quote: '', escapes: false, forbidden: stringEnd } : notation.strings,
  );
  const words = shapes.flatMap(({ values = [] }) => [...values].flatMap((value) => PYTHON.get(value) ?? []));
  builder.texts(rule, words, END);
  return rule;
}

export function parametersRule(
  whole: Term,
  tagsOf: (key: string) => ParameterTags,
  writing: Writing,
): number {
  const { builder } = writing;
  const rule = builder.state();
  for (const shape of writing.shapes.of(whole)) {
    const named = shape.type === 'object' && namedKeysOf(shape, writing);
    if (!named) continue;
    let at = rule;
    for (const { key, term, isRequired } of named) {
      const tags = tagsOf(key);
      const next = builder.text(
        builder.call(builder.text(at, tags.open), valueRule(term, tags, writing)),
        tags.close,
      );
      at = isRequired ? next : builder.skip(at, next);
    }
    builder.skip(at, END);
  }
  return rule;
}
