// Compiles JSON schemas into a grammar. Every text of a schema's rule fits that schema.
import type { Builder } from '../grammar/builder.js';
import { charSet } from '../grammar/char-set.js';
import { addCharacter } from '../grammar/characters.js';
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import { Document } from './document.js';
import { Logic } from './logic.js';
import { SchemaReader } from './reader.js';
import type { Regex } from './regex.js';
import type { Rule } from './rules.js';
import { Scalars } from './scalars.js';
import { JSON_QUOTING } from './strings.js';
import { type Shared, Values } from './values.js';

/** Room for indentation. With no bound, a small model could write blanks for ever. */
const MAX_BLANKS = 20;

export interface SchemaUse {
  json: unknown;
  /** Its name in errors. */
  path: string;
  /** If true, a keyword that cannot be enforced is left out. Otherwise it is refused. */
  isGuidance?: boolean;
  /** Keys have no quotes, and strings stand between two of these with nothing escaped. */
  quote?: string;
  /** Only this part of `json` is written, and it may be Python's `True`, `False` or `None`. */
  part?: {
    schema: unknown;
    path: string;
    /** If given, a string has no quotes, and never contains this. */
    before: string | undefined;
  };
}

function refuse({ path }: Rule, reason: string): never {
  throw new RangeError(`${path} cannot be enforced while sampling${reason && `: ${reason}`}`);
}

export class SchemaCompiler {
  readonly #shared: Shared;
  readonly #regexes = new Map<string, Regex>();
  /** By schema, since its parts may be written one by one. The second way to write it is the looser. */
  readonly #opened = new Map<unknown, { reader: SchemaReader; ways: Values[] }>();

  constructor(builder: Builder) {
    const blanksRule = builder.state();
    let at = blanksRule;
    for (let count = 0; count < MAX_BLANKS; count++) {
      const next = builder.state();
      builder.skip(at, END);
      addCharacter(builder, at, charSet(' \n\t'), next);
      at = next;
    }
    builder.skip(at, END);
    this.#shared = { builder, logic: new Logic(builder.budget), scalars: new Scalars(builder), blanksRule };
  }

  /** Returns the rule. Only a part may have no values. */
  compile(use: SchemaUse): number {
    const { builder, logic } = this.#shared;
    const { json, path, part } = use;
    const { reader, ways } = memo(this.#opened, json, () => this.#open(use));
    const term = logic.termOf([part ? reader.read(part.path, part.schema) : reader.read(path, json)]);
    const bare = part && (part.before ? { quote: '', escapes: false, forbidden: part.before } : JSON_QUOTING);
    for (const values of ways) {
      const rule = values.write(term, bare);
      if (builder.canEnd(rule) || (part && values === ways.at(-1))) return rule;
    }
    const paths = (ways.at(-1) as Values).blame(term).map((rule) => rule.path || path);
    throw new RangeError(
      `${path} allows no value that can be written: nothing fits ${[...new Set(paths)].slice(0, 8).join(' and ')}`,
    );
  }

  #open({ json, path, isGuidance, quote }: SchemaUse) {
    const document = new Document(json, path);
    this.#shared.builder.budget.spend(document.values);
    const strings = quote ? { quote, escapes: false, forbidden: quote } : JSON_QUOTING;
    const notation = { strings, hasBareKeys: Boolean(quote) };
    const policies = isGuidance
      ? [true, false].map((negates) => ({ negates, refuse() {} }))
      : [{ negates: true, refuse }];
    return {
      reader: new SchemaReader(document, this.#regexes, this.#shared.builder.budget),
      ways: policies.map((policy) => new Values(this.#shared, notation, policy)),
    };
  }
}
