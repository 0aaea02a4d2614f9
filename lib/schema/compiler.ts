// Compiles JSON schemas into a grammar. Every text of a schema's rule fits that schema.
import type { Builder } from '../grammar/builder.js';
import { charSet } from '../grammar/char-set.js';
import { addCharacter } from '../grammar/characters.js';
import { END } from '../grammar/grammar.js';
import { Document } from './document.js';
import { Logic } from './logic.js';
import type { ParameterSyntax } from './parameters.js';
import { SchemaReader } from './reader.js';
import type { Regex } from './regex.js';
import type { Rule } from './rules.js';
import { Scalars } from './scalars.js';
import type { Policy } from './shapes.js';
import { JSON_QUOTING } from './strings.js';
import { type Shared, Values } from './values.js';

/** Room for indentation. With no bound, a small model could write blanks for ever. */
const MAX_BLANKS = 20;

export interface SchemaUse {
  json: unknown;
  /** Its name in errors. */
  path: string;
  /**
   * For a call's arguments: a keyword that cannot be enforced is left out and not refused, keys may come in any order,
   * and a string may have bare line breaks.
   */
  isGuidance?: boolean;
  /** Keys have no quotes, and strings stand between two of these with nothing escaped. */
  quote?: string;
  /** If given, an object is written as a row of parameters, whose values may also be Python's. */
  parameters?: ParameterSyntax;
}

function leaveOut(): void {}

function refuse({ path }: Rule, reason: string): never {
  throw new RangeError(`${path} cannot be enforced while sampling${reason && `: ${reason}`}`);
}

export class SchemaCompiler {
  readonly #shared: Shared;
  readonly #regexes = new Map<string, Regex>();

  get blanksRule(): number {
    return this.#shared.blanksRule;
  }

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

  /** Returns the schema's rule. */
  compile({ json, path, isGuidance, quote, parameters }: SchemaUse): number {
    const { builder, logic } = this.#shared;
    const document = new Document(json, path);
    const term = logic.termOf([new SchemaReader(document, this.#regexes, builder.budget).read()]);
    const strings = quote
      ? { quote, escapes: false, forbidden: [quote] }
      : { ...JSON_QUOTING, allowsBreaks: isGuidance };
    const notation = {
      strings,
      hasBareKeys: Boolean(quote),
      isUnordered: Boolean(isGuidance),
      allowsPython: Boolean(parameters),
    };
    const valuesBy = (policy: Policy) => new Values(this.#shared, notation, policy);

    let values = valuesBy({ negates: true, refuse: isGuidance ? leaveOut : refuse });
    let rule = values.write(term, parameters);
    if (isGuidance && !builder.canEnd(rule)) {
      values = valuesBy({ negates: false, refuse: leaveOut });
      rule = values.write(term, parameters);
    }
    if (builder.canEnd(rule)) return rule;
    const paths = [...new Set(values.blame(term).map((blamed) => blamed.path || path))];
    throw new RangeError(
      `${path} allows no value that can be written: nothing fits ${paths.slice(0, 8).join(' and ')}`,
    );
  }
}
