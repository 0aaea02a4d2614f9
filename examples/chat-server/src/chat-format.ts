import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Template } from '@huggingface/jinja';
import { Tokenizer } from '@huggingface/tokenizers';
import { z } from 'zod';

export interface Message {
  role: string;
  content: string;
}

/** A noncharacter, which Unicode reserves for use inside a program. Nothing is tokenised across one. */
const BREAK = '\uFDD0';

const TOKEN = z.union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)]);
const TOKENIZER_CONFIG = z.object({
  chat_template: z.string().optional(),
  bos_token: TOKEN.nullish(),
  eos_token: TOKEN.nullish(),
});
const ENDINGS = z.object({ eos_token_id: z.union([z.number(), z.array(z.number())]).nullish() });

/** A model's tokenizer and chat template. */
export class ChatFormat {
  /** The tokens that end a turn. */
  readonly stopTokens: number[];
  readonly #tokenizer: Tokenizer;
  readonly #template: Template;
  readonly #variables: Record<string, unknown>;
  readonly #controls: string[];

  constructor(folder: string) {
    const read = (name: string) => readFileSync(join(folder, name), 'utf8');
    const readIfThere = (name: string) => (existsSync(join(folder, name)) ? read(name) : undefined);
    const config = JSON.parse(read('tokenizer_config.json'));
    const { chat_template, ...variables } = TOKENIZER_CONFIG.parse(config);
    const template = readIfThere('chat_template.jinja') ?? chat_template;
    if (!template) throw new Error(`${folder} has no chat template, so it is not a chat model`);
    this.#tokenizer = new Tokenizer(JSON.parse(read('tokenizer.json')), config);
    this.#template = new Template(template);
    this.#variables = { ...variables, add_generation_prompt: true };

    const added = [...this.#tokenizer.get_added_tokens_decoder().values()];
    this.#controls = added.filter(({ special }) => special).map(({ content }) => content);
    // A repository has the first of these files, and the builder writes the second.
    const declared = [
      JSON.parse(readIfThere('generation_config.json') ?? '{}'),
      JSON.parse(readIfThere('genai_config.json') ?? '{}').model ?? {},
    ].flatMap((section) => ENDINGS.parse(section).eos_token_id ?? []);
    const named = variables.eos_token ? (this.#tokenizer.token_to_id(variables.eos_token) ?? []) : [];
    this.stopTokens = [...new Set(declared.concat(named))];
  }

  /** The prompt's tokens, and the lengths at which its messages end. */
  encode(messages: readonly Message[]): { tokens: number[]; checkpoints: number[] } {
    const plain = messages.map(({ role, content }) => ({ role, content: this.#asPlainText(content) }));
    const tokens = this.#template
      .render({ ...this.#variables, messages: plain })
      .split(BREAK)
      .flatMap((piece) => this.#tokenizer.encode(piece, { add_special_tokens: false }).ids);
    const checkpoints = tokens.flatMap((token, i) => (this.stopTokens.includes(token) ? [i + 1] : []));
    return { tokens, checkpoints };
  }

  decode(tokens: number[]): string {
    if (tokens.length === 0) return '';
    return this.#tokenizer.decode(tokens, { skip_special_tokens: true, clean_up_tokenization_spaces: false });
  }

  /** A message that spells out a control token must not be able to end its turn and start another's. */
  #asPlainText(content: string): string {
    let text = content.replaceAll(BREAK, '\uFFFD');
    for (const control of this.#controls) {
      const [first, ...rest] = control;
      text = text.replaceAll(control, () => first + BREAK + rest.join(''));
    }
    return text;
  }
}
