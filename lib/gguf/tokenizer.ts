// The tokenizer in a GGUF file.
import type { EngineTokenizer } from '../model/engine.js';
import { toRecommended } from '../model/recommended.js';
import { native } from './native.js';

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
    },
    sampling: toRecommended(settings, [...lists.suppressedTokens]),
    encode: (text, { addSpecial, parseSpecial }) =>
      native.tokenize(vocabulary, text, addSpecial, parseSpecial),
    piece: (token) => native.tokenPiece(vocabulary, token),
  };
}
