import type { Format } from './format.js';
import { GEMMA_THOUGHT, gemma4 } from './gemma4.js';
import { harmony } from './harmony.js';
import { hermes } from './hermes.js';
import { llama3 } from './llama3.js';
import { qwenXml } from './qwen-xml.js';
import { THINK, taggedFormat } from './tagged.js';

/** Goes by what the template writes. A model's name or architecture would mislead, as fine-tunes change formats. */
export function formatOf(template: string): Format {
  const has = (...texts: string[]) => texts.every((text) => template.includes(text));
  if (has('<|channel|>', '<|message|>')) return harmony;
  if (has('<|tool_call>call:')) return taggedFormat(template, GEMMA_THOUGHT, gemma4);
  if (has('<tool_call>', '<function=', '<parameter=')) return taggedFormat(template, THINK, qwenXml);
  if (has('<tool_call>') && /\{\\?"name\\?": /.test(template)) return taggedFormat(template, THINK, hermes);
  if (has('<|start_header_id|>', '"parameters": ')) return taggedFormat(template, THINK, llama3);
  return taggedFormat(template, has('[THINK]') ? ['[THINK]', '[/THINK]'] : THINK);
}
