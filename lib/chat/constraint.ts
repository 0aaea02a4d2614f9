// The shape of a reply to an EBNF grammar. XGrammar compiles the JSON schemas in it.
import { type Library, loadXGrammar, QUOTED } from '../model/xgrammar.js';
import type { Shape } from './formats/format.js';
import { prepareSchema } from './schema.js';

/** Room for indentation. With no bound, a small model could write blanks for ever. */
const BLANKS_RULE = String.raw`blanks ::= [ \n\t]{0,20}`;
/** As XGrammar writes them. Its own bound would add 20 rules at every comma, and seconds to a large schema. */
const BLANKS = String.raw`[ \n\t]*`;
/** Blanks, a literal, a class of characters, or a rule's name. */
const TERM = new RegExp(String.raw`\[ \\n\\t\]\*|${QUOTED}|[A-Za-z_][\w.-]*`, 'g');
/** What a JSON string must escape. */
const ESCAPED = String.raw`\"\\\x00-\x1f`;

let library: Library | undefined;
let queue: Promise<unknown> = Promise.resolve();

const literal = (text: string) => JSON.stringify(text);
const through = (end: string) =>
  `TagDispatch(stop_eos=false, stop_str=(${literal(end)}), loop_after_dispatch=false)`;

/** XGrammar lets a string with a pattern hold quotes and control characters, and one with a length no escapes. */
function mendClass(term: string): string {
  if (term === BLANKS) return 'blanks';
  if (term === String.raw`[^"\\\r\n]`) return String.raw`([^${ESCAPED}] | "\\" ["\\/bfnrt])`;
  if (term === String.raw`[\u0000-\U0010FFFF]`) return `[^${ESCAPED}]`;
  return term.startsWith('[^') ? `[^${ESCAPED}${term.slice(2).replace(/^-/, '\\-')}` : term;
}

/** The rules for JSON, changed to have bare keys, and strings that escape nothing between two `quote`s. */
function requote(rules: string, quote: string): string {
  const mark = literal(quote);
  return rules
    .replace(TERM, (term, at: number) => {
      if (term === literal('"')) return mark;
      if (!/^"\\".*\\""$/.test(term)) return term;
      const text: string = JSON.parse(JSON.parse(term));
      const isKey = /^ \[ \\n\\t\]\S* ":"/.test(rules.slice(at + term.length, at + term.length + 40));
      return literal(isKey ? text : quote + text + quote);
    })
    .replace(/^basic_string ::= .*/m, () => `basic_string ::= ${mark} quoted\nquoted ::= ${through(quote)}`);
}

async function compile(shape: Shape, { Testings, Grammar }: Library, name: string): Promise<string> {
  const rules: string[] = [];
  const rule = (body: string): string => `part${rules.push(`part${rules.length + 1} ::= ${body}`)}`;
  const each = async (shapes: readonly Shape[], separator: string): Promise<string> => {
    const terms: string[] = [];
    for (const item of shapes) terms.push(await termOf(item));
    return `(${terms.join(separator) || '""'})`;
  };

  async function termOf(shape: Shape): Promise<string> {
    if (typeof shape === 'string') return literal(shape);
    if ('length' in shape) return each(shape, ' ');
    if ('oneOf' in shape) return each(shape.oneOf, ' | ');
    if ('repeated' in shape) return `${rule(await termOf(shape.repeated))}*`;
    if ('through' in shape) return rule(through(shape.through));
    if ('ebnf' in shape) return shape.ebnf;
    // A tool's schema is a guide to its arguments, but the schema of an answer is a promise.
    const embedded = new Map<string, string>();
    const schema = prepareSchema(shape.json, shape.isAnswer ? 'schema' : name, {
      unenforced(path) {
        if (shape.isAnswer) throw new RangeError(`${path} cannot be enforced while sampling`);
      },
      embed(ebnf) {
        // XGrammar writes a constant as one literal, which the EBNF then replaces.
        const constant = [`\uFDD0${embedded.size}`];
        embedded.set(literal(JSON.stringify(constant)), rule(ebnf));
        return { const: constant };
      },
    });
    const own = await Testings._jsonSchemaToEBNF(JSON.stringify(schema), true, -1);
    const prefix = `json${rules.length}_`;
    const renamed = (shape.quote ? requote(own, shape.quote) : own).replace(/^.*$/gm, (line) =>
      line.includes('::= TagDispatch(')
        ? prefix + line
        : line.replace(TERM, (term) =>
            term[0] === '"'
              ? (embedded.get(term) ?? term)
              : term[0] === '['
                ? mendClass(term)
                : prefix + term,
          ),
    );
    rules.push(renamed);
    return `${prefix}root`;
  }

  const grammar = [`root ::= ${await termOf(shape)}`, BLANKS_RULE, ...rules, ''].join('\n');
  (await Grammar.fromEBNF(grammar)).dispose();
  return grammar;
}

/** `name` is the option to blame. */
export function compileShape(shape: Shape, name: string): Promise<string> {
  // One at a time, since the library would set itself up twice, and a failure ends an instance.
  const compiled = queue.then(async () => {
    library ??= loadXGrammar();
    try {
      return await compile(shape, library, name);
    } catch (error) {
      if (error instanceof TypeError || (error instanceof RangeError && error.message.startsWith(name)))
        throw error;
      // The library throws a bare address, and does not unwind its stack.
      library = undefined;
      throw new RangeError(
        `${name} cannot be compiled: look for a $ref to nothing, a bad pattern, or lengths that nothing meets`,
      );
    }
  });
  queue = compiled.catch(() => {});
  return compiled;
}
