// Compiles EBNF, as XGrammar writes it.
import { Builder } from './builder.js';
import { addCharacter } from './characters.js';
import { EbnfReader } from './ebnf-reader.js';
import { addFreeText } from './free-text.js';
import { END, type Grammar } from './grammar.js';
import { memo } from './memo.js';

const MAX_LENGTH = 2 ** 20;
const MAX_DEPTH = 200;

/** Adds its texts between two states. It adds no edge into `from` or out of `to`, so others may share them. */
type Expression = (from: number, to: number) => void;

class Compiler {
  readonly #builder = new Builder('grammar');
  readonly #input: EbnfReader;
  readonly #rules = new Map<string, number>();

  constructor(text: string) {
    this.#input = new EbnfReader(text);
  }

  compile(): Grammar {
    const input = this.#input;
    const root = this.#rule('root');
    const defined = new Set<string>();
    while (input.peek() !== '') {
      const name = input.name();
      if (defined.has(name)) input.fail(`a name other than ${name}, which is taken`);
      defined.add(name);
      input.expect('::=');
      this.#choices(0)(this.#rule(name), END);
      // This promises what follows the rule. It is a hint for speed, and changes no text.
      if (input.skip('(=')) this.#group(0);
    }
    const missing = [...this.#rules.keys()].find((name) => !defined.has(name));
    if (missing) throw new RangeError(`grammar must be EBNF with a rule named ${missing}`);
    if (!this.#builder.canEnd(root)) throw new RangeError('grammar must be EBNF that some text fits');
    return this.#builder.finish(root);
  }

  #rule(name: string): number {
    return memo(this.#rules, name, () => this.#builder.state());
  }

  #group(depth: number): Expression {
    if (depth === MAX_DEPTH)
      throw new RangeError(`grammar is nested more than the limit of ${MAX_DEPTH} deep`);
    const choices = this.#choices(depth + 1);
    this.#input.expect(')');
    return choices;
  }

  #choices(depth: number): Expression {
    const choices = [this.#sequence(depth)];
    while (this.#input.skip('|')) choices.push(this.#sequence(depth));
    return (from, to) => {
      for (const choice of choices) choice(from, to);
    };
  }

  #sequence(depth: number): Expression {
    const input = this.#input;
    const items: Expression[] = [];
    while (!'|)'.includes(input.peek()) && !input.sees('(=') && !input.seesRule())
      items.push(this.#repeated(this.#item(depth)));
    return (from, to) => {
      if (items.length === 0) this.#builder.skip(from, to);
      let at = from;
      for (const [index, item] of items.entries()) {
        const next = index === items.length - 1 ? to : this.#builder.state();
        item(at, next);
        at = next;
      }
    };
  }

  #item(depth: number): Expression {
    const [input, builder] = [this.#input, this.#builder];
    if (input.skip('(')) return this.#group(depth);
    if (input.sees('"')) {
      const text = input.literal();
      return (from, to) => builder.text(from, text, to);
    }
    if (input.sees('[')) {
      const set = input.characterClass();
      return (from, to) => addCharacter(builder, from, set, to);
    }
    const name = input.name();
    if (name === 'TagDispatch') return this.#tagDispatch();
    const rule = this.#rule(name);
    return (from, to) => builder.call(from, rule, to);
  }

  #bounds(): [min: number, max: number] | undefined {
    const input = this.#input;
    if (input.skip('*')) return [0, Infinity];
    if (input.skip('+')) return [1, Infinity];
    if (input.skip('?')) return [0, 1];
    if (!input.skip('{')) return undefined;
    const min = input.integer();
    const max = !input.skip(',') ? min : input.sees('}') ? Infinity : input.integer();
    input.expect('}');
    return min <= max ? [min, max] : input.fail('bounds in ascending order');
  }

  #repeated(item: Expression): Expression {
    const builder = this.#builder;
    const [min, max] = this.#bounds() ?? [1, 1];
    if (min === 1 && max === 1) return item;
    return (from, to) => {
      if (min === 0) builder.skip(from, to);
      if (max === 1) return item(from, to);
      // The item becomes a rule, so that nested repeats do not multiply the grammar's size.
      const rule = builder.state();
      item(rule, END);
      let at = from;
      for (let count = 1; count <= (max === Infinity ? Math.max(min, 1) : max); count++) {
        at = builder.call(at, rule);
        if (count >= min) builder.skip(at, to);
      }
      if (max === Infinity) builder.call(at, rule, at);
    };
  }

  /** Items with commas between them, and a closing bracket. */
  #list(item: () => void): void {
    this.#input.expect('(');
    while (!this.#input.skip(')')) {
      item();
      if (!this.#input.sees(')')) this.#input.expect(',');
    }
  }

  /** Free text, in which each tag starts its rule. */
  #tagDispatch(): Expression {
    const [input, builder] = [this.#input, this.#builder];
    const tags = new Map<string, number>();
    const stops: string[] = [];
    const flags = { stop_eos: true, loop_after_dispatch: true };
    this.#list(() => {
      if (input.skip('(')) {
        const tag = input.literal();
        input.expect(',');
        tags.set(tag, this.#rule(input.name()));
        return input.expect(')');
      }
      const option = input.name();
      input.expect('=');
      if (option === 'stop_str') return this.#list(() => stops.push(input.literal()));
      if (option !== 'stop_eos' && option !== 'loop_after_dispatch') input.fail('an option of TagDispatch');
      else flags[option] = input.skip('true') || (!input.skip('false') && input.fail('true or false'));
    });
    if (tags.has('') || stops.includes('')) input.fail('tags and stop strings that are not empty');
    return (from, to) => {
      const start = builder.skip(from);
      const after = flags.loop_after_dispatch ? start : builder.state();
      if (after !== start) builder.texts(after, flags.stop_eos ? [''] : stops, to);
      const exits = new Map(stops.map((stop) => [stop, to]));
      for (const [tag, rule] of tags) {
        const tagged = builder.state();
        exits.set(tag, tagged);
        builder.call(tagged, rule, after);
      }
      addFreeText(builder, start, exits, flags.stop_eos ? to : undefined);
    };
  }
}

export function compileEbnf(text: string): Grammar {
  if (text.length > MAX_LENGTH)
    throw new RangeError(`grammar is longer than the limit of ${MAX_LENGTH} characters`);
  return new Compiler(text).compile();
}
