// A repository's tokenizer and chat template, as GGUF metadata.
import * as check from '../../checks.js';
import type { Fields } from '../../config/fields.js';
import { objectsIn, readObject, readOptionalObject, readTemplate } from '../../model/repository-files.js';
import { byteLevelPreTokenizer, SPACE, sentencePiecePreTokenizer, stepsOf } from './pre-tokenizer.js';
import type { Metadata } from './writer.js';

const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };
const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;
/**
 * Some tokenizers do not mark turn markers such as `<|user|>` as special. They become control tokens here, or
 * any message could forge a turn.
 */
const MARKER = /^<[|｜].+[|｜]>$/;

function readTokens(tokenizer: Fields, size: number, isSentencePiece: boolean) {
  // The embeddings may have rows that no token uses.
  const texts = Array.from({ length: size }, (_, id) => `[PAD${id}]`);
  const types = new Int32Array(size).fill(TOKEN_TYPES.unused);
  const ids = new Map<string, number>();
  const add = (text: string, id: number, type: number, spelling = text) => {
    ids.set(text, id);
    texts[id] = spelling;
    types[id] = type;
  };
  const model = tokenizer.section('model');
  const vocab = model.section('vocab');
  for (const text of vocab.names()) {
    const isByte = isSentencePiece && BYTE_TOKEN.test(text);
    add(text, vocab.count(text, 0, size - 1), isByte ? TOKEN_TYPES.byte : TOKEN_TYPES.normal);
  }
  for (const token of objectsIn(tokenizer, 'added_tokens')) {
    const [text, id] = [token.string('content'), token.count('id', 0, size - 1)];
    if (text === model.value('unk_token')) add(text, id, TOKEN_TYPES.unknown);
    else if (token.flag('special') || MARKER.test(text)) add(text, id, TOKEN_TYPES.control);
    // llama.cpp looks for these in the raw text.
    else add(text, id, TOKEN_TYPES.userDefined, isSentencePiece ? text.replaceAll(SPACE, ' ') : text);
  }
  return { texts, types, ids };
}

/** Older files join a pair with a space, as GGUF does. */
function readMerges(model: Fields): string[] {
  return check.list(model.pathOf('merges'), model.value('merges'), (name, merge) =>
    Array.isArray(merge) ? merge.join(' ') : check.string(name, merge),
  );
}

/** For SentencePiece, llama.cpp makes the merge whose result scores best, so the merges' order becomes scores. */
function scoresOf(merges: readonly string[], ids: Map<string, number>, size: number): Float32Array {
  const scores = new Float32Array(size).fill(-merges.length);
  for (const [rank, merge] of merges.entries()) {
    const id = ids.get(merge.replace(' ', ''));
    if (id !== undefined) scores[id] = Math.max(scores[id] as number, -rank);
  }
  return scores;
}

/** Whether a special token goes before a whole text, and after it. */
function readAffixes(tokenizer: Fields, settings: Fields): Metadata {
  const template = stepsOf(tokenizer, 'post_processor', 'processors').find((step) => step.has('single'));
  const pieces = template ? objectsIn(template, 'single') : [];
  const adds = (name: string, at: number) => pieces.at(at)?.has('SpecialToken') ?? settings.flag(name);
  return {
    'tokenizer.ggml.add_bos_token': adds('add_bos_token', 0),
    'tokenizer.ggml.add_eos_token': adds('add_eos_token', -1),
  };
}

export async function readVocabulary(folder: string, config: Fields, size: number): Promise<Metadata> {
  const tokenizer = await readObject(folder, 'tokenizer.json');
  const settings = await readOptionalObject(folder, 'tokenizer_config.json');
  const generation = await readOptionalObject(folder, 'generation_config.json');
  const model = tokenizer.section('model');
  if (model.has('type') && model.string('type') !== 'BPE')
    throw model.unsupported('type', 'but only BPE is converted');
  const isSentencePiece = model.flag('byte_fallback');
  const preTokenizer = isSentencePiece
    ? sentencePiecePreTokenizer(tokenizer)
    : byteLevelPreTokenizer(tokenizer);
  const { texts, types, ids } = readTokens(tokenizer, size, isSentencePiece);
  const merges = readMerges(model);

  const named = (role: string): number[] => {
    const token = settings.value(`${role}_token`);
    const id = ids.get(typeof token === 'string' ? token : Object(token).content);
    return id === undefined ? [] : [id];
  };
  const numbered = (fields: Fields, name: string): number[] =>
    [fields.value(name) ?? []].flat().map((id) => check.integer(fields.pathOf(name), id, 0, size - 1));
  const idsOf = (role: string) =>
    [named(role), ...[generation, config].map((file) => numbered(file, `${role}_token_id`))].flat();
  // GGUF has three places for tokens that end a reply.
  const [eos, eot, eom] = new Set(idsOf('eos'));
  return {
    ...preTokenizer,
    ...readAffixes(tokenizer, settings),
    'tokenizer.ggml.tokens': texts,
    'tokenizer.ggml.token_type': types,
    'tokenizer.ggml.merges': isSentencePiece ? undefined : merges,
    'tokenizer.ggml.scores': isSentencePiece ? scoresOf(merges, ids, size) : undefined,
    'tokenizer.ggml.bos_token_id': idsOf('bos')[0],
    'tokenizer.ggml.eos_token_id': eos,
    'tokenizer.ggml.eot_token_id': eot,
    'tokenizer.ggml.eom_token_id': eom,
    'tokenizer.ggml.unknown_token_id': named('unk')[0],
    'tokenizer.ggml.padding_token_id': named('pad')[0],
    'tokenizer.chat_template': await readTemplate(folder, settings),
  };
}
