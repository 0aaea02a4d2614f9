import type { EngineTokenizer } from '../../../lib/model/engine.js';
import { packVocabulary, Tokenizer } from '../../../lib/model/tokenizer.js';
import { markersOf, type Script } from './script.js';

/** `spell` gives a reply's tokens. Like sampled ones, they are not those that `encode` gives for the same text. */
export function scriptedTokenizer(script: Script) {
  const { template, controls, added, stopToken, bosToken } = markersOf(script);
  const texts = [...controls, ...added];
  const split = (text: string, markers: string[]) =>
    text.split(
      new RegExp(`(${markers.map((marker) => marker.replace(/[|[\]]/g, '\\$&')).join('|') || '(?!)'})`),
    );
  const pairs = new Set<string>();
  const cut = (text: string) =>
    split(text, [...controls, ...added]).flatMap((part, i) =>
      i % 2 ? part : (part.match(/[a-z]{2}|./gsu) ?? []),
    );
  for (const { say } of script.replies)
    for (const part of cut(say)) if (/^[a-z]{2}$/.test(part)) pairs.add(part);
  texts.push(...pairs);
  const tokensOf = (part: string, isToken: boolean) =>
    isToken ? [256 + texts.indexOf(part)] : [...Buffer.from(part)];

  const engine: EngineTokenizer = {
    info: {
      chatTemplate: template,
      bosToken,
      eosToken: stopToken,
      addsBos: false,
      stopTokens: [stopToken],
      controlTokens: controls.map((_, i) => 256 + i),
    },
    encode: (text, { parseSpecial }) =>
      Int32Array.from(
        split(text, parseSpecial ? [...controls, ...added] : added).flatMap((part, i) =>
          tokensOf(part, i % 2 === 1),
        ),
      ),
    piece: (token) => (token < 256 ? Uint8Array.of(token) : Buffer.from(texts[token - 256])),
  };
  const vocabSize = 256 + texts.length;
  return {
    engine,
    vocabSize,
    tokenizer: new Tokenizer(packVocabulary(engine, vocabSize), async (texts, options) =>
      texts.map((text) => engine.encode(text, options)),
    ),
    spell: (text: string) => cut(text).flatMap((part) => tokensOf(part, texts.includes(part))),
  };
}
