// The tokens with which a model was trained to fill in the middle of a file.
import type { InfillTokens } from './engine.js';
import type { Tokenizer } from './tokenizer.js';

/** How the families that llama.cpp knows spell them. */
const SPELLINGS: Record<keyof InfillTokens, string> = {
  prefix:
    '<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> <|code_prefix|> <|prefix|> <|plamo:fim_prefix|>',
  suffix:
    '<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> <|code_suffix|> <|suffix|> <|plamo:fim_suffix|>',
  middle:
    '<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> <|code_middle|> <|middle|> <|plamo:fim_middle|>',
  padding: '<|fim_pad|> <fim-pad> <fim_pad>',
  repository: '<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>',
  file: '<|file_sep|> <|plamo:file_separator|>',
};

/** Those that the model's file names, and the others by their texts. */
export async function findInfillTokens(tokenizer: Tokenizer, vocabSize: number): Promise<InfillTokens> {
  const { controlTokens, infillTokens: named = {} } = tokenizer.info;
  // Qwen's tokenizer.json has them as added tokens that are not special.
  const encoded = await tokenizer.encodeAll(Object.values(SPELLINGS).flatMap((texts) => texts.split(' ')));
  const candidates = [...encoded.flatMap((tokens) => tokens.at(-1) ?? []), ...controlTokens];
  const byText = new Map(candidates.map((token) => [tokenizer.decode([token]).trim(), token]));
  const found: InfillTokens = {};
  for (const role of Object.keys(SPELLINGS) as (keyof InfillTokens)[]) {
    const spelled = SPELLINGS[role].split(' ').map((text) => byText.get(text));
    found[role] = [named[role], ...spelled].find((id) => id !== undefined && id >= 0 && id < vocabSize);
  }
  return found;
}
