import { deepseekV3, deepseekV32 } from './families/deepseek.js';
import { gemma2, gemma3, gemma4 } from './families/gemma.js';
import { gptOss } from './families/gpt-oss.js';
import { llama, mistral } from './families/llama.js';
import { qwen2, qwen2Moe, qwen3, qwen3Moe, qwen4Exp, qwen35, qwen35Moe } from './families/qwen.js';
import type { Fields } from './fields.js';
import type { Family, Model } from './model.js';

const FAMILIES = new Map<string, Family>([
  ['llama', llama],
  ['mistral', mistral],
  ['ministral', mistral],
  ['qwen2', qwen2],
  ['qwen2_moe', qwen2Moe],
  ['qwen3', qwen3],
  ['qwen3_moe', qwen3Moe],
  ['qwen3_5_text', qwen35],
  ['qwen3_5_moe_text', qwen35Moe],
  ['qwen4_exp_text', qwen4Exp],
  ['gemma2', gemma2],
  ['gemma3_text', gemma3],
  ['gemma4_text', gemma4],
  ['deepseek_v3', deepseekV3],
  ['deepseek_v32', deepseekV32],
  ['gpt_oss', gptOss],
]);

/** Multimodal types. Each holds a model of type `<type>_text` under `text_config`. */
const WRAPPERS = ['qwen3_5', 'qwen3_5_moe', 'qwen4_exp', 'gemma3', 'gemma4'];

/** Finds the text model in a config, and the family that reads it. */
export function identify(root: Fields): { family: Family } & Pick<Model, 'config' | 'wrapper'> {
  const type = root.string('model_type');
  const wrapper = WRAPPERS.includes(type) ? root : undefined;
  const textType = wrapper ? `${type}_text` : type;
  const family = FAMILIES.get(textType);
  if (!family) {
    const known = [...FAMILIES.keys(), ...WRAPPERS].sort().join(', ');
    throw root.unsupported('model_type', `which is not a known model type (${known})`);
  }

  const text = wrapper ? wrapper.section('text_config') : root;
  if (text.has('model_type') && text.string('model_type') !== textType) {
    throw text.unsupported('model_type', `but a ${type} model is known only with ${textType}`);
  }
  return { family, config: text.withDefaults(family.defaults), wrapper };
}
