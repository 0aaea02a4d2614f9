// The flags that `pagewise serve` and `pagewise chat` share.
import type { Command } from 'commander';
import type { Types } from '../bench/workloads.js';
import { toSetting } from '../chat/defaults.js';
import type { RecommendedSampling } from '../model/index.js';
import type { Setting } from '../model/recommended.js';
import { flag, integer, kvTypes, listOf, nonEmpty, type Reader, toNumber } from './flags.js';

export interface ModelFlags extends Omit<RecommendedSampling, 'suppressedTokens'> {
  model: string;
  modelsDir?: string;
  chatTemplate?: string;
  kvType?: Types;
  cacheMib?: number;
  threads?: number;
  speculate: boolean;
  suppressTokens?: number[];
}

const setting =
  (which: Setting): Reader<number> =>
  (name, text) =>
    toSetting(which, name, toNumber(text));

const tokenIds: Reader<number[]> = (name, text) => (text === 'none' ? [] : listOf(integer(0))(name, text));

export function addModelFlags(command: Command, model: { help: string; usual: string }): Command {
  return command
    .optionsGroup('Model:')
    .addOption(flag('--model <model>', model.help, nonEmpty).default(model.usual))
    .addOption(flag('--models-dir <folder>', 'keeps downloads (default: pagewise in HF_HOME)', nonEmpty))
    .addOption(flag('--chat-template <file>', "a Jinja template, in place of the model's", nonEmpty))
    .addOption(
      flag(
        '--kv-type <type>',
        'of keys and values, such as q8_0, or of each, as q8_0+q5_1 (default: i16 with AVX2, else f16)',
        kvTypes,
      ),
    )
    .addOption(
      flag(
        '--cache-mib <n>',
        "the KV cache's size (default: the model's context, within half of the memory that the weights leave)",
        integer(1),
      ),
    )
    .addOption(flag('--threads <n>', 'the most to use (default: the physical performance cores)', integer(1)))
    .option('--no-speculate', 'verify no guessed tokens, and compute nothing while idle')
    .optionsGroup("Sampling, by default as the model's file says, or else as in parentheses:")
    .addOption(flag('--temperature <x>', '0 takes the likeliest token (0.8)', setting('temperature')))
    .addOption(flag('--top-k <n>', 'keep this many tokens, or all for 0 (40)', setting('topK')))
    .addOption(flag('--top-p <x>', 'keep this much of the probability (0.95)', setting('topP')))
    .addOption(flag('--min-p <x>', 'drop tokens under this share of the likeliest (0.05)', setting('minP')))
    .addOption(
      flag('--repetition-penalty <x>', 'for tokens that came before (1)', setting('repetitionPenalty')),
    )
    .addOption(flag('--suppress-tokens <ids>', 'never draw these, as 7,12 (none)', tokenIds));
}

export function samplingOf(flags: ModelFlags): RecommendedSampling {
  const { temperature, topK, topP, minP, repetitionPenalty, suppressTokens } = flags;
  return { temperature, topK, topP, minP, repetitionPenalty, suppressedTokens: suppressTokens };
}

/** For `loadModel`. */
export function loadOptionsOf({ kvType, cacheMib, threads }: ModelFlags) {
  return { ...kvType, maxBytes: cacheMib === undefined ? ('auto' as const) : cacheMib * 2 ** 20, threads };
}
