// What a scripted model says, and the vocabulary in which it says it.
import { TEMPLATE } from './templates.js';

export interface Script {
  /** Default: `TEMPLATE`. */
  template?: string;
  /** The model says the last whose `when` is in the prompt, as raw text, and then its stop token. */
  replies: { when?: string; say: string }[];
  contextLength?: number;
}

const CONTROL = /<\|[\w"]+\|?>|<\w+\|>|<(?:start|end)_of_turn>/g;
/** Tokens that real tokenizers add without calling them special. */
const ADDED = /<\/?(?:think|tool_call|tool_response)>|<｜[^｜]+｜>|\[\/?INST\]/g;
const STOPS = [
  '<|im_end|>',
  '<|eot_id|>',
  '<turn|>',
  '<|return|>',
  '<end_of_turn>',
  '<｜end▁of▁sentence｜>',
  '<|end|>',
  '[e~[',
  '<sep>',
  '<|ifm|im_end|>',
  '</assistant>',
  '<SPECIAL_12>',
];

/** A byte is its own token. The template's markers follow, from 256. */
export function markersOf({ template = TEMPLATE, replies }: Script) {
  const text = template + replies.map(({ say }) => say).join('');
  const stop = STOPS.find((marker) => template.includes(marker)) ?? '</s>';
  const controls = [...new Set([stop, '<s>', ...(text.match(CONTROL) ?? [])])];
  const added = [...new Set(text.match(ADDED))].filter((marker) => marker !== stop);
  return { template, controls, added, stopToken: 256, bosToken: 257 };
}
