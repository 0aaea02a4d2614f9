import { PagewiseError } from '../errors.js';
import type { FinishReason, GenerateOptions, Model, Tokenizer } from '../model/index.js';
import { type Message, PromptFormat } from './prompt.js';

export interface ReplyOptions extends Omit<GenerateOptions, 'stopTokens' | 'checkpoints'> {
  /** Gets the reply as it comes, in whole characters. */
  onText(text: string): void;
}

export interface Turn {
  promptTokens: number;
  reusedTokens: number;
  replyTokens: number;
  /** From the message to the first token, with templating and tokenizing. */
  firstTokenMs: number;
  /** After the first token, so it takes two. */
  tokensPerSecond: number | undefined;
  finishReason: FinishReason | undefined;
}

/** A model and the messages so far. Each turn sends them all, and the cache finds what it has. */
export class Conversation {
  readonly #model: Model;
  readonly #tokenizer: Tokenizer;
  readonly #format: PromptFormat;
  #messages: readonly Message[];

  constructor(model: Model, system?: string) {
    if (!model.tokenizer) throw new PagewiseError('UNSUPPORTED', 'the model has no tokenizer');
    this.#model = model;
    this.#tokenizer = model.tokenizer;
    this.#format = new PromptFormat(model.tokenizer);
    this.#messages = system === undefined ? [] : [{ role: 'system', content: system }];
  }

  /** A turn that fails leaves the conversation as it was. The reply ends early if the context is full. */
  async say(content: string, { onText, maxTokens = Infinity, ...options }: ReplyOptions): Promise<Turn> {
    const started = performance.now();
    const messages: Message[] = [...this.#messages, { role: 'user', content }];
    const { tokens, checkpoints } = await this.#format.encode(messages);
    const generation = this.#model.generate(tokens, {
      ...options,
      checkpoints,
      stopTokens: this.#tokenizer.info.stopTokens,
      maxTokens: Math.min(maxTokens, this.#roomAfter(tokens.length)),
    });

    const decoder = new TextDecoder();
    const times: number[] = [];
    let reply = '';
    const add = (piece: string): void => {
      // SentencePiece starts a text with a space.
      const text = reply === '' ? piece.trimStart() : piece;
      reply += text;
      if (text !== '') onText(text);
    };
    for await (const token of generation) {
      times.push(performance.now());
      add(decoder.decode(this.#tokenizer.piece(token), { stream: true }));
    }
    add(decoder.decode());
    this.#messages = [...messages, { role: 'assistant', content: reply }];

    const [first = performance.now()] = times;
    return {
      promptTokens: tokens.length,
      reusedTokens: generation.reuse?.reused ?? 0,
      replyTokens: times.length,
      firstTokenMs: first - started,
      tokensPerSecond:
        times.length > 1 ? (1000 * (times.length - 1)) / ((times.at(-1) as number) - first) : undefined,
      finishReason: generation.finishReason,
    };
  }

  #roomAfter(length: number): number {
    const { contextLength, cacheLength } = this.#model.info;
    const [limit, holder] =
      cacheLength < contextLength ? [cacheLength, 'cache'] : [contextLength, "model's context"];
    if (length > limit)
      throw new RangeError(`the conversation would have ${length} tokens, and the ${holder} holds ${limit}`);
    return limit - length + 1;
  }
}
