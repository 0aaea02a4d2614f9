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

/** One choice of a rule, as XGrammar prints it: terms in brackets, of which literals and classes may hold brackets. */
const CHOICE = String.raw`\((?:"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|[^()"[])*\)`;
const RULE = new RegExp(String.raw`^(\S+) ::= \(((?:${CHOICE}|"")(?: \| ${CHOICE})+)\)`, 'gm');

/**
 * Gives each choice a rule of its own. Within one rule this version mixes up choices that start or end alike, and so
 * accepts strings that are in no enum (its issue 618). A reference to an empty rule keeps it from inlining them again.
 */
export async function parseGrammar(library: Library, text: string): Promise<XGrammar.Grammar> {
  const given = await library.Grammar.fromEBNF(text);
  const rules = ['pagewise-nothing ::= ""'];
  const apart = given.toString().replace(RULE, (whole, name: string, choices: string) => {
    // JSON's own rules are sound, and a long string needs them as they are, with their recursion last.
    if (name.includes('basic_') || choices.match(new RegExp(CHOICE, 'g'))?.length === 1) return whole;
    const names = choices.replace(new RegExp(CHOICE, 'g'), (choice) => {
      const own = `pagewise-${rules.length}`;
      rules.push(`${own} ::= pagewise-nothing ${choice}`);
      return own;
    });
    return `${name} ::= (${names})`;
  });
  given.dispose();
  return library.Grammar.fromEBNF(`${apart}\n${rules.join('\n')}\n`);
}
