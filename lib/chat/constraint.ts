// Compiles the pattern of a constrained reply to an EBNF grammar. XGrammar compiles the JSON schemas in it.
import { type Library, loadXGrammar, QUOTED } from '../model/xgrammar.js';
import type { Pattern } from './formats/format.js';
import { prepareSchema } from './schema.js';

/** Whitespace, with room for indentation. With no bound, a small model could write it for ever. */
const WHITESPACE_RULE = String.raw`blanks ::= [ \n\t]{0,20}`;
/**
 * Unbounded whitespace, as XGrammar writes it, which is replaced by the rule above. XGrammar's own bound would
 * add 20 rules at every comma, and seconds to a large schema.
 */
const WHITESPACE = String.raw`[ \n\t]*`;
/** Whitespace, a literal, a class of characters, or a rule's name. */
const TERM = new RegExp(String.raw`\[ \\n\\t\]\*|${QUOTED}|[A-Za-z_][\w.-]*`, 'g');
/** What a JSON string must escape. */
const ESCAPED = String.raw`\"\\\x00-\x1f`;

let library: Library | undefined;
let queue: Promise<unknown> = Promise.resolve();

const literal = (text: string) => JSON.stringify(text);
const through = (end: string) =>
  `TagDispatch(stop_eos=false, stop_str=(${literal(end)}), loop_after_dispatch=false)`;

/**
 * Corrects XGrammar's character classes for JSON strings. It allows bare quotes and control characters in a
 * string with a `pattern`, and allows no escapes in one with a length limit.
 */
function fixCharacterClass(term: string): string {
  if (term === WHITESPACE) return 'blanks';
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

async function compile(pattern: Pattern, { Testings, Grammar }: Library, name: string): Promise<string> {
  const rules: string[] = [];
  const rule = (body: string): string => `part${rules.push(`part${rules.length + 1} ::= ${body}`)}`;
  const each = async (patterns: readonly Pattern[], separator: string): Promise<string> => {
    const terms: string[] = [];
    for (const item of patterns) terms.push(await termOf(item));
    return `(${terms.join(separator) || '""'})`;
  };

  async function termOf(pattern: Pattern): Promise<string> {
    if (typeof pattern === 'string') return literal(pattern);
    if ('length' in pattern) return each(pattern, ' ');
    if ('oneOf' in pattern) return each(pattern.oneOf, ' | ');
    if ('repeated' in pattern) return `${rule(await termOf(pattern.repeated))}*`;
    if ('through' in pattern) return rule(through(pattern.through));
    if ('ebnf' in pattern) return pattern.ebnf;
    // A keyword that cannot be enforced is ignored in a tool's schema, which only guides the model. In the
    // schema of an answer it is refused, since the caller relies on the result matching.
    const embedded = new Map<string, string>();
    const schema = prepareSchema(pattern.json, pattern.isAnswer ? 'schema' : name, {
      unenforced(path) {
        if (pattern.isAnswer) throw new RangeError(`${path} cannot be enforced while sampling`);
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
    const renamed = (pattern.quote ? requote(own, pattern.quote) : own).replace(/^.*$/gm, (line) =>
      line.includes('::= TagDispatch(')
        ? prefix + line
        : line.replace(TERM, (term) =>
            term[0] === '"'
              ? (embedded.get(term) ?? term)
              : term[0] === '['
                ? fixCharacterClass(term)
                : prefix + term,
          ),
    );
    rules.push(renamed);
    return `${prefix}root`;
  }

  const grammar = [`root ::= ${await termOf(pattern)}`, WHITESPACE_RULE, ...rules, ''].join('\n');
  (await Grammar.fromEBNF(grammar)).dispose();
  return grammar;
}

/** `name` is the request's option, for errors. */
export function compilePattern(pattern: Pattern, name: string): Promise<string> {
  // One at a time: concurrent calls would initialise XGrammar twice, and one's failure would break the others.
  const compiled = queue.then(async () => {
    library ??= loadXGrammar();
    try {
      return await compile(pattern, library, name);
    } catch (error) {
      if (error instanceof TypeError || (error instanceof RangeError && error.message.startsWith(name)))
        throw error;
      // XGrammar throws a raw WebAssembly pointer and does not unwind its stack, so the instance is discarded.
      library = undefined;
      throw new RangeError(
        `${name} cannot be compiled: look for a $ref to nothing, a bad pattern, or lengths that nothing meets`,
      );
    }
  });
  queue = compiled.catch(() => {});
  return compiled;
}
