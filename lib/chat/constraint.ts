// Compiles the pattern of a constrained reply.
import { Builder } from '../grammar/builder.js';
import { addFreeText } from '../grammar/free-text.js';
import { END, type Grammar } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { SchemaCompiler } from '../schema/compiler.js';
import type { Pattern } from './formats/format.js';

const ID: Pattern = {
  rule: {
    repeated: { oneOf: [...'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-'] },
    between: '',
  },
};

/**
 * `name` is the request's option, for errors. `skippedTokens` are left out of a reply's text, so the grammar must not
 * take what they spell for a part of it.
 */
export function compilePattern(whole: Pattern, name: string, skippedTokens: Iterable<number> = []): Grammar {
  const builder = new Builder(name);
  const schemas = new SchemaCompiler(builder);

  const rules = new Map<Pattern, number>();
  const ruleOf = (pattern: Pattern, write: (rule: number) => number) =>
    memo(rules, pattern, () => {
      const rule = builder.state();
      builder.skip(write(rule), END);
      return rule;
    });

  /** Returns the state after the pattern. It adds no edge into `from`. */
  function add(from: number, pattern: Pattern): number {
    if (typeof pattern === 'string') return builder.text(from, pattern);
    if ('length' in pattern) return pattern.reduce(add, from);
    if ('json' in pattern)
      return builder.call(
        from,
        memo(rules, pattern, () => schemas.compile(pattern)),
      );
    if ('rule' in pattern)
      return builder.call(
        from,
        ruleOf(pattern, (rule) => add(rule, pattern.rule)),
      );
    if ('blanks' in pattern) return builder.call(from, schemas.blanksRule);
    if ('id' in pattern) return add(from, ID);
    const to = builder.state();
    if ('through' in pattern) {
      addFreeText(builder, from, new Map([[pattern.through, to]]));
    } else if ('end' in pattern) {
      builder.skip(from, END);
    } else if ('free' in pattern) {
      const again = builder.skip(from);
      const exits = new Map(pattern.until === undefined ? [] : [[pattern.until, to]]);
      for (const [marker, rest] of pattern.free) {
        exits.set(marker, builder.state());
        builder.skip(add(exits.get(marker) as number, rest), again);
      }
      addFreeText(builder, again, exits, END);
    } else if ('oneOf' in pattern) {
      for (const choice of pattern.oneOf) builder.skip(add(from, choice), to);
    } else {
      const again = builder.skip(from);
      const after = add(again, pattern.repeated);
      builder.skip(add(after, pattern.between), again);
      builder.skip(after, to);
    }
    return to;
  }

  const start = builder.state();
  builder.skip(add(start, whole), END);
  if (!builder.canEnd(start)) throw new RangeError(`${name} allows no reply that can be written`);
  return { ...builder.finish(start), bannedTokens: Int32Array.from(skippedTokens) };
}
