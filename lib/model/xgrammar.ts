// Loads XGrammar, which compiles JSON schemas and grammars, and says which tokens may come next.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import type * as XGrammar from '@mlc-ai/web-xgrammar';

export type Library = typeof XGrammar;

/**
 * A new instance, with a WebAssembly memory of its own. The package is a CommonJS script that calls itself an ES
 * module, so neither `import` nor `require` can load it.
 */
export function loadXGrammar(): Library {
  const require = createRequire(import.meta.url);
  const file = require.resolve('@mlc-ai/web-xgrammar');
  // Code that was made at run time cannot always import, as under Vitest and Jest.
  const source = readFileSync(file, 'utf8').replace("await import('module')", "require('module')");
  const exports = {};
  const script = new Function('exports', 'module', 'require', '__filename', 'console', source);
  script(exports, { exports }, require, file, { log() {}, error() {} });
  return exports as Library;
}

/** A literal or a class of characters. Either may hold brackets and spaces. */
export const QUOTED = String.raw`"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]`;
// XGrammar prints each rule as flat choices, such as `name ::= ("" | ("a" other{0, 3}) | ([b]*))`.
const CHOICE = new RegExp(String.raw`\((?:${QUOTED}|[^()"[])*\)`, 'g');
const RULE = new RegExp(String.raw`^(\S+) ::= \(((?:${CHOICE.source}|"")(?: \| ${CHOICE.source})*)\)`, 'gm');
const TERM = new RegExp(String.raw`(?:${QUOTED}|[\w.-]+)(?:\*|\{[^}]*\})?`, 'g');
const MAX_TERMS = 8;

/**
 * Cuts a grammar into small rules. Within one rule this version mixes up choices that start or end alike, and so
 * accepts strings that are in no enum (mlc-ai/xgrammar#618). And one long rule can take it minutes to compile.
 */
export async function parseGrammar(library: Library, text: string): Promise<XGrammar.Grammar> {
  const rules = ['pagewise-empty ::= ""'];
  function ruleFor(terms: string[]): string {
    const size = Math.ceil(terms.length / MAX_TERMS);
    const groups = Array.from({ length: Math.ceil(terms.length / size) }, (_, at) =>
      terms.slice(at * size, (at + 1) * size),
    );
    const body = size === 1 ? terms : groups.map(ruleFor);
    const name = `pagewise-${rules.length}`;
    // XGrammar inlines a rule unless it refers to another, so each one starts with the empty rule.
    rules.push(`${name} ::= pagewise-empty ${body.join(' ')}`);
    return name;
  }

  const given = await library.Grammar.fromEBNF(text);
  const cut = given.toString().replace(RULE, (whole, name: string, choices: string) => {
    const isSimple =
      (choices.match(CHOICE)?.length ?? 0) < 2 && (choices.match(TERM)?.length ?? 0) <= MAX_TERMS;
    // The built-in JSON rules do not have the bug, and must stay tail-recursive for the sake of long strings.
    if (isSimple || name.includes('basic_')) return whole;
    return `${name} ::= (${choices.replace(CHOICE, (choice) => ruleFor(choice.match(TERM) ?? ['""']))})`;
  });
  given.dispose();
  return library.Grammar.fromEBNF(`${cut}\n${rules.join('\n')}\n`);
}
