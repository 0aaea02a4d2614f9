// Messages to tokens, by the model's own template and tokenizer.
import { Template } from '@huggingface/jinja';
import { PagewiseError } from '../errors.js';
import type { Tokenizer } from '../model/tokenizer.js';

export interface Message {
  role: 'system' | 'user' | 'assistant';
  content: string;
}

export interface Prompt {
  tokens: number[];
  /** The lengths at which messages end. */
  checkpoints: number[];
}

/** A noncharacter, which Unicode reserves for use inside a program. */
const MARK = '\uFDD0';
const HIDDEN = new RegExp(`${MARK}(\\d+)${MARK}`, 'g');

/** Matches the longest of the texts, and captures it. With no texts it matches nothing. */
function anyOf(texts: readonly string[]): RegExp {
  const literals = texts
    .toSorted((a, b) => b.length - a.length)
    .map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  return new RegExp(`(${literals.join('|') || '(?!)'})`, 'g');
}

export class PromptFormat {
  readonly #tokenizer: Tokenizer;
  readonly #template: Template;
  readonly #variables: Record<string, unknown>;
  readonly #controls: Map<string, number>;
  /** The control tokens' texts, and the mark. */
  readonly #reserved: RegExp;

  constructor(tokenizer: Tokenizer) {
    const { chatTemplate, bosToken, eosToken, controlTokens } = tokenizer.info;
    if (!chatTemplate)
      throw new PagewiseError('UNSUPPORTED', 'the model has no chat template, so it is not a chat model');
    const textOf = (token: number | undefined) => (token === undefined ? '' : tokenizer.decode([token]));
    this.#tokenizer = tokenizer;
    this.#template = new Template(chatTemplate);
    // As transformers calls a template.
    this.#variables = {
      bos_token: textOf(bosToken),
      eos_token: textOf(eosToken),
      tools: null,
      documents: null,
      add_generation_prompt: true,
    };
    this.#controls = new Map(controlTokens.map((token) => [textOf(token), token]));
    this.#controls.delete('');
    this.#reserved = anyOf([...this.#controls.keys(), MARK]);
  }

  /** The prompt for the reply that follows the messages. A message that spells a control token stays text. */
  async encode(messages: readonly Message[]): Promise<Prompt> {
    const hidden: string[] = [];
    const hide = (text: string) => MARK + (hidden.push(text) - 1) + MARK;
    const text = this.#template.render({
      ...this.#variables,
      messages: messages.map(({ role, content }) => ({
        role,
        content: content.replace(this.#reserved, hide),
      })),
    });
    const tokens =
      hidden.length === 0
        ? Array.from(await this.#tokenizer.encode(text))
        : await this.#encodeAround(text, hidden);
    const { addsBos, bosToken, stopTokens } = this.#tokenizer.info;
    if (addsBos && bosToken !== undefined && tokens[0] !== bosToken) tokens.unshift(bosToken);
    return { tokens, checkpoints: tokens.flatMap((token, i) => (stopTokens.includes(token) ? [i + 1] : [])) };
  }

  /** Cuts the text at the template's control tokens, as the tokenizer would, and restores what lies between. */
  async #encodeAround(text: string, hidden: readonly string[]): Promise<number[]> {
    const parts = text.split(anyOf([...this.#controls.keys()])).map(async (part) => {
      const control = this.#controls.get(part);
      if (control !== undefined) return [control];
      const plain = part.replace(HIDDEN, (_, index) => hidden[index] as string);
      return Array.from(await this.#tokenizer.encode(plain, { parseSpecial: false }));
    });
    return (await Promise.all(parts)).flat();
  }
}
