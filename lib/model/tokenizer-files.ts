// A tokenizer and a chat template from the files of a transformers repository.
import { Tokenizer } from '@huggingface/tokenizers';
import * as check from '../checks.js';
import type { Fields } from '../config/fields.js';
import { PagewiseError } from '../errors.js';
import { fromByteLevel } from './byte-level.js';
import type { EngineTokenizer } from './engine.js';
import { type RecommendedSampling, toRecommended } from './recommended.js';
import { objectsIn, readObject, readOptionalObject, readTemplate } from './repository-files.js';

const BYTE_TOKEN = /^<0x([0-9A-F]{2})>$/;

function sentencePieceBytes(text: string): Uint8Array {
  const [, hex] = BYTE_TOKEN.exec(text) ?? [];
  return hex ? Buffer.from(hex, 'hex') : Buffer.from(text.replaceAll('▁', ' '));
}

const plain = (fields: Fields) =>
  Object.fromEntries(fields.names().map((name) => [name, fields.value(name) ?? null]));

/**
 * The tokens that end a reply. A repository lists them in generation_config.json, and an export by ONNX
 * Runtime's model builder in genai_config.json.
 */
async function readStopTokens(folder: string, generation: Fields): Promise<number[]> {
  const builder = await readOptionalObject(folder, 'genai_config.json');
  return [generation, ...(builder.has('model') ? [builder.section('model')] : [])].flatMap((fields) =>
    [fields.value('eos_token_id') ?? []]
      .flat()
      .map((id) => check.integer(fields.pathOf('eos_token_id'), id, 0)),
  );
}

export function samplingOf(generation: Fields): RecommendedSampling {
  const suppressed = check.integers(
    generation.pathOf('suppress_tokens'),
    generation.value('suppress_tokens') ?? [],
  );
  const settings = {
    temperature: generation.value('temperature'),
    topK: generation.value('top_k'),
    topP: generation.value('top_p'),
    minP: generation.value('min_p'),
    repetitionPenalty: generation.value('repetition_penalty'),
  };
  return toRecommended(settings, [...suppressed]);
}

export async function readTokenizer(folder: string): Promise<EngineTokenizer> {
  const file = await readObject(folder, 'tokenizer.json');
  const settings = await readOptionalObject(folder, 'tokenizer_config.json');
  const generation = await readOptionalObject(folder, 'generation_config.json');
  const decoder = JSON.stringify(file.value('decoder') ?? null);
  const isByteLevel = decoder.includes('"ByteLevel"');
  if (!isByteLevel && !decoder.includes('▁')) {
    throw new PagewiseError(
      'UNSUPPORTED',
      `the tokenizer in ${folder} decodes neither as GPT-2 nor as SentencePiece`,
    );
  }
  const build = (changes = {}) =>
    new Tokenizer(
      { normalizer: null, pre_tokenizer: null, post_processor: null, ...plain(file), ...changes },
      plain(settings),
    );
  const whole = build();
  const added = whole.get_added_tokens_decoder();
  let withoutControls: Tokenizer | undefined;
  const ordinary = objectsIn(file, 'added_tokens').filter((token) => !token.flag('special'));

  const named = (name: string): number | undefined => {
    const token = settings.value(name);
    return token === undefined ? undefined : whole.token_to_id(Object(token).content ?? token);
  };
  const [bosToken, eosToken] = [named('bos_token'), named('eos_token')];
  return {
    info: {
      chatTemplate: await readTemplate(folder, settings),
      bosToken,
      eosToken,
      addsBos: bosToken !== undefined && whole.encode('').ids[0] === bosToken,
      stopTokens: [...new Set((await readStopTokens(folder, generation)).concat(eosToken ?? []))],
      controlTokens: [...added].filter(([, { special }]) => special).map(([id]) => id),
    },
    sampling: samplingOf(generation),
    encode(text, { parseSpecial, addSpecial }) {
      if (!parseSpecial) withoutControls ??= build({ added_tokens: ordinary.map(plain) });
      const tokenizer = parseSpecial ? whole : (withoutControls as Tokenizer);
      return Int32Array.from(tokenizer.encode(text, { add_special_tokens: addSpecial }).ids);
    },
    piece(token) {
      // The embeddings may have rows that no token uses.
      const text = added.get(token)?.content ?? whole.id_to_token(token) ?? '';
      if (!isByteLevel) return sentencePieceBytes(text);
      return added.has(token) ? Buffer.from(text) : fromByteLevel(text);
    },
  };
}
