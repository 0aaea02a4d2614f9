// Which family reads each `model_type`.
import { decoder } from './decoder.js';
import { gemma2, gemma3, gemma3n, gemma4, gemma4Unified } from './families/gemma.js';
import { gptOss } from './families/gpt-oss.js';
import { falconH1, granite4, lfm2, lfm2Moe, nemotronH } from './families/hybrid.js';
import { llama, llama4, mistral, smolLm3 } from './families/llama.js';
import { mimoV2Flash } from './families/mimo.js';
import { deepseekV2, deepseekV3, deepseekV32, glm4MoeLite, glm5, kimiLinear } from './families/mla.js';
import * as qwen from './families/qwen.js';
import { step35 } from './families/step.js';
import { ROWS } from './families/table.js';
import type { Fields } from './fields.js';
import type { Family, Model } from './model.js';

export const FAMILIES: ReadonlyMap<string, Family> = new Map([
  ...Object.entries(ROWS).map(([type, row]) => [type, decoder(row)] as const),
  ['deepseek_v2', deepseekV2],
  ['deepseek_v3', deepseekV3],
  ['deepseek_v32', deepseekV32],
  ['falcon_h1', falconH1],
  ['gemma2', gemma2],
  ['gemma3_text', gemma3],
  ['gemma3n_text', gemma3n],
  ['gemma4_text', gemma4],
  ['gemma4_unified_text', gemma4Unified],
  ['glm4_moe_lite', glm4MoeLite],
  ['glm_moe_dsa', glm5],
  ['gpt_oss', gptOss],
  ['granitemoehybrid', granite4],
  ['kimi_k2', deepseekV3],
  ['kimi_linear', kimiLinear],
  ['lfm2', lfm2],
  ['lfm2_moe', lfm2Moe],
  ['llama', llama],
  ['llama4_text', llama4],
  ['mimo_v2_flash', mimoV2Flash],
  ['ministral', mistral],
  ['mistral', mistral],
  ['nemotron_h', nemotronH],
  ['qwen2', qwen.qwen2],
  ['qwen2_5_vl_text', qwen.qwen2Vl],
  ['qwen2_moe', qwen.qwen2Moe],
  ['qwen2_vl_text', qwen.qwen2Vl],
  ['qwen3', qwen.qwen3],
  ['qwen3_5_moe_text', qwen.qwen35Moe],
  ['qwen3_5_text', qwen.qwen35],
  ['qwen3_moe', qwen.qwen3Moe],
  ['qwen3_next', qwen.qwen3Next],
  ['qwen4_exp_text', qwen.qwen4Exp],
  ['smollm3', smolLm3],
  ['step3p5', step35],
]);

/**
 * Multimodal types, with the types that their `text_config` may have; the first is the default. They are
 * listed because a wrapper can change the mask, as Gemma 3 and PaliGemma do, and its config does not say so.
 */
export const WRAPPERS: ReadonlyMap<string, readonly [string, ...string[]]> = new Map<
  string,
  [string, ...string[]]
>([
  ...[...FAMILIES.keys()]
    .filter((type) => type.endsWith('_text'))
    .map((type): [string, [string]] => [type.slice(0, -'_text'.length), [type]]),
  ['idefics3', ['llama']],
  ['internvl', ['qwen2', 'qwen3', 'qwen3_moe']],
  ['kimi_k25', ['deepseek_v3', 'kimi_k2']],
  ['kimi_k3', ['kimi_linear']],
  ['lfm2_vl', ['lfm2']],
  ['llava', ['llama', 'mistral', 'qwen2']],
  ['mistral3', ['mistral', 'ministral3']],
  ['smolvlm', ['llama']],
  ['step3p7', ['step3p5']],
]);

/** Wrappers whose configs may have the text model's fields at the top level. */
const MAY_BE_FLAT = ['qwen2_vl', 'qwen2_5_vl', 'step3p7'];

const BLOCKS_BY_HEAD =
  'whose indexer selects blocks for each KV head, and a sparse layer has one selection for all heads';
const OWN_CODE = 'which transformers does not implement, so its fields have no checked meaning';

const REFUSALS = new Map([
  ['chatglm', `${OWN_CODE}; use the model's conversion to the glm type`],
  [
    'deepseek_v4',
    'whose layers attend to a window of tokens and to compressed blocks in one softmax, which no layer here does',
  ],
  ['mimo', OWN_CODE],
  ['minimax_m3', BLOCKS_BY_HEAD],
  ['minimax_m3_vl', BLOCKS_BY_HEAD],
  ['minimax_m3_vl_text', BLOCKS_BY_HEAD],
]);

function whyNotRead(root: Fields, type: string): string {
  const known = [...FAMILIES.keys(), ...WRAPPERS.keys()].sort().join(', ');
  const advice = root.has('text_config')
    ? '; pass its text_config if it leaves the causal mask as it is'
    : '';
  return REFUSALS.get(type) ?? `which is not a known model type (${known})${advice}`;
}

function unwrap(root: Fields, type: string): { text: Fields; textType: string } {
  const textTypes = WRAPPERS.get(type);
  if (!textTypes) return { text: root, textType: type };
  if (MAY_BE_FLAT.includes(type) && !root.has('text_config')) return { text: root, textType: textTypes[0] };
  const text = root.section('text_config');
  const textType = text.has('model_type') ? text.string('model_type') : textTypes[0];
  if (textTypes.includes(textType)) return { text, textType };
  throw text.unsupported('model_type', `but a ${type} model is known only with ${textTypes.join(' or ')}`);
}

/** Finds the text model in a config, and the family that reads it. */
export function identify(root: Fields): { family: Family } & Pick<Model, 'config' | 'wrapper'> {
  const type = root.string('model_type');
  const { text, textType } = unwrap(root, type);
  const family = FAMILIES.get(textType);
  if (!family) throw root.unsupported('model_type', whyNotRead(root, type));

  const stated = text.withFieldAliases(family.fieldAliases ?? {}).withDefaults(family.defaults);
  const config = stated.withDefaults(family.derived?.(stated) ?? {});
  return { family, config, wrapper: text === root ? undefined : root };
}
