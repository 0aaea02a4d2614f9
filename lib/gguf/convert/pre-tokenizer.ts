// llama.cpp has a fixed set of pre-tokenizers, each with a name. This finds the one that matches
// tokenizer.json.
import { type Fields, unsupported } from '../../config/fields.js';
import { objectsIn } from '../../model/repository-files.js';
import type { Metadata } from './writer.js';

const GPT2 = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const DIGIT = String.raw`\p{N}`;
const LLAMA3 = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const TEKKEN = String.raw`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

/** llama.cpp's names, by the pre-tokenizer's regular expressions in order, joined with line breaks. */
const NAMES = new Map([
  [GPT2, 'gpt-2'],
  [`${DIGIT}\n${GPT2}`, 'smollm'],
  [LLAMA3, 'llama-bpe'],
  [TEKKEN, 'tekken'],
]);

/** How SentencePiece spells a space. */
export const SPACE = '▁';

/** A stage of the tokenizer is absent, one step, or a `Sequence` that lists its steps under `listName`. */
export function stepsOf(tokenizer: Fields, stage: string, listName: string): Fields[] {
  if (!tokenizer.has(stage)) return [];
  const step = tokenizer.section(stage);
  return step.string('type') === 'Sequence' ? objectsIn(step, listName) : [step];
}

function refuse(step: Fields): never {
  throw step.unsupported('type', 'in a form that llama.cpp does not have; name a GGUF repository');
}

function patternsOf(step: Fields): string[] {
  const type = step.string('type');
  if (type === 'Digits' && step.flag('individual_digits')) return [DIGIT];
  if (type === 'ByteLevel' && !step.flag('add_prefix_space'))
    return step.value('use_regex') === false ? [] : [GPT2];
  // Removing what does not match is the same as isolating the matches, for a pattern that leaves nothing out.
  const isolates =
    type === 'Split' && step.value('behavior') === (step.flag('invert') ? 'Removed' : 'Isolated');
  return isolates && step.section('pattern').has('Regex')
    ? [step.section('pattern').string('Regex')]
    : refuse(step);
}

/** For BPE over bytes. */
export function byteLevelPreTokenizer(tokenizer: Fields): Metadata {
  stepsOf(tokenizer, 'normalizer', 'normalizers').forEach(refuse);
  const steps = stepsOf(tokenizer, 'pre_tokenizer', 'pretokenizers');
  const patterns = steps.flatMap(patternsOf);
  const name = NAMES.get(patterns.join('\n'));
  if (!name || steps.at(-1)?.string('type') !== 'ByteLevel') {
    const known = [...NAMES.values()].join(', ');
    throw unsupported(
      tokenizer.pathOf('pre_tokenizer'),
      patterns,
      `which is none of ${known}; name a GGUF repository`,
    );
  }
  // Under 'llama-bpe' a word that is a token skips the merges. 'dbrx' splits alike, and always merges.
  const merges = name === 'llama-bpe' && !tokenizer.section('model').flag('ignore_merges');
  return { 'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.pre': merges ? 'dbrx' : name };
}

/**
 * Whether a step puts a space before the text. A step that does more than that, or than replace spaces, is
 * refused.
 */
function prependsSpace(step: Fields): boolean {
  const type = step.string('type');
  if (type === 'Prepend' && step.value('prepend') === SPACE) return true;
  if (
    type === 'Replace' &&
    step.section('pattern').value('String') === ' ' &&
    step.value('content') === SPACE
  )
    return false;
  if (type !== 'Metaspace' || step.value('replacement') !== SPACE) refuse(step);
  return step.value('prepend_scheme') !== 'never' && step.value('add_prefix_space') !== false;
}

/** For SentencePiece's BPE, which does not split. */
export function sentencePiecePreTokenizer(tokenizer: Fields): Metadata {
  const steps = [
    ...stepsOf(tokenizer, 'normalizer', 'normalizers'),
    ...stepsOf(tokenizer, 'pre_tokenizer', 'pretokenizers'),
  ];
  return {
    'tokenizer.ggml.model': 'llama',
    'tokenizer.ggml.add_space_prefix': steps.map(prependsSpace).includes(true),
  };
}
