// The tokenizer in a GGUF file.
import type { EngineTokenizer, InfillTokens } from '../model/engine.js';
import { toRecommended } from '../model/recommended.js';
import { native } from './native.js';

/** Their names in `tokenizer.ggml.*_token_id`. Older files have the second. */
const INFILL_KEYS: Record<keyof InfillTokens, string[]> = {
  prefix: ['fim_pre', 'prefix'],
  suffix: ['fim_suf', 'suffix'],
  middle: ['fim_mid', 'middle'],
  padding: ['fim_pad'],
  repository: ['fim_rep'],
  file: ['fim_sep'],
};

function namedInfillTokens(read: (key: string) => string | undefined): InfillTokens | undefined {
  const named = Object.entries(INFILL_KEYS).flatMap(([role, names]) => {
    const [id] = names.flatMap((name) => read(`tokenizer.ggml.${name}_token_id`) ?? []);
    return id === undefined ? [] : [[role, Number(id)]];
  });
  return named.length > 0 ? Object.fromEntries(named) : undefined;
}

/** `shared` is what `shareVocabulary` gave, on any thread. */
export function openTokenizer(shared: number): EngineTokenizer {
  const vocabulary = native.openVocabulary(shared);
  const { chatTemplate, bosToken, eosToken, addsBos, ...lists } = native.tokenizerInfo(vocabulary);
  const setting = (name: string) => Number(native.readMetadata(vocabulary, `general.sampling.${name}`));
  const settings = {
    temperature: setting('temp'),
    topK: setting('top_k'),
    topP: setting('top_p'),
    minP: setting('min_p'),
    repetitionPenalty: setting('penalty_repeat'),
  };
  return {
    info: {
      chatTemplate,
      bosToken,
      eosToken,
      addsBos,
      stopTokens: [...lists.stopTokens],
      controlTokens: [...lists.controlTokens],
      infillTokens: namedInfillTokens((key) => native.readMetadata(vocabulary, key)),
    },
    sampling: toRecommended(settings, [...lists.suppressedTokens]),
    encode: (text, { addSpecial, parseSpecial }) =>
      native.tokenize(vocabulary, text, addSpecial, parseSpecial),
    piece: (token) => native.tokenPiece(vocabulary, token),
  };
}
