// What the routes with no template need to know of a model's tokens.
import type { InfillTokens } from '../../model/engine.js';
import type { Model, Tokenizer } from '../../model/index.js';
import { findInfillTokens } from '../../model/infill-tokens.js';

export interface Vocabulary {
  tokenizer: Tokenizer;
  size: number;
  infill: InfillTokens;
  stopTokens: number[];
  /** They are left out of a reply's text. */
  controlTokens: Set<number>;
  /** If the tokenizer starts each text with a space, as SentencePiece does: the tokens of a line break alone. */
  spacedLine: Int32Array | undefined;
}

async function describe(tokenizer: Tokenizer, size: number): Promise<Vocabulary> {
  const [infill, line] = await Promise.all([findInfillTokens(tokenizer, size), tokenizer.encode('\n')]);
  const fileEnds = [infill.padding, infill.repository, infill.file].filter((token) => token !== undefined);
  return {
    tokenizer,
    size,
    infill,
    stopTokens: [...new Set([...tokenizer.info.stopTokens, ...fileEnds])],
    controlTokens: new Set(tokenizer.info.controlTokens),
    spacedLine: tokenizer.decode(line) === ' \n' ? line : undefined,
  };
}

const known = new WeakMap<Model, Promise<Vocabulary>>();

/** Every model that is served has a tokenizer. */
export function vocabularyOf(model: Model): Promise<Vocabulary> {
  const vocabulary = known.get(model) ?? describe(model.tokenizer as Tokenizer, model.info.vocabSize);
  known.set(model, vocabulary);
  return vocabulary;
}
