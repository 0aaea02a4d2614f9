// Compiles the pattern of a constrained reply.
import { Builder } from '../grammar/builder.js';
import { addFreeText } from '../grammar/free-text.js';
import { END, type Grammar } from '../grammar/grammar.js';
import { SchemaCompiler } from '../schema/compiler.js';
import type { Pattern } from './formats/format.js';

/**
 * `name` is the request's option, for errors. `skippedTokens` are left out of a reply's text, so the grammar must not
 * take what they spell for a part of it.
 */
export function compilePattern(whole: Pattern, name: string, skippedTokens: Iterable<number> = []): Grammar {
  const builder = new Builder(name);
  const schemas = new SchemaCompiler(builder);

  /** Returns the state after the pattern. It adds no edge into `from`. */
  function add(from: number, pattern: Pattern): number {
    if (typeof pattern === 'string') return builder.text(from, pattern);
    if ('length' in pattern) return pattern.reduce(add, from);
    if ('json' in pattern) return builder.call(from, schemas.compile(pattern));
    const to = builder.state();
    if ('through' in pattern) {
      addFreeText(builder, from, new Map([[pattern.through, to]]));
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
