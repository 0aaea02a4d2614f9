import type { Chat, ChatFinishReason, ChatRequest, Message } from '../chat/index.js';
import type { DraftCounts } from '../model/index.js';

export interface ReplyOptions extends Omit<ChatRequest, 'messages'> {
  /** Gets the reply as it comes, in whole characters. */
  onText(text: string): void;
}

export interface Turn extends DraftCounts {
  promptTokens: number;
  reusedTokens: number;
  /** From the message to the reply's first text, with templating and tokenizing. */
  firstTokenMs: number;
  /** Measured from the first text on, so it is undefined unless more tokens followed. */
  tokensPerSecond: number | undefined;
  finishReason: ChatFinishReason | undefined;
}

/** The messages so far. Each turn sends them all, and the cache finds what it has. */
export class Conversation {
  readonly #chat: Chat;
  #messages: readonly Message[];

  constructor(chat: Chat, system?: string) {
    this.#chat = chat;
    this.#messages = system === undefined ? [] : [{ role: 'system', content: system }];
  }

  /** A turn that fails leaves the conversation as it was. The reply ends early if the context is full. */
  async say(content: string, { onText, ...options }: ReplyOptions): Promise<Turn> {
    const started = performance.now();
    const messages: Message[] = [...this.#messages, { role: 'user', content }];
    const stream = await this.#chat.stream({ ...options, messages });
    const reply = { text: '', reasoning: '' };
    let first: { at: number; tokens: number } | undefined;
    let finishReason: ChatFinishReason | undefined;
    for await (const event of stream) {
      first ??= { at: performance.now(), tokens: stream.usage.completionTokens };
      if (event.type === 'finish') finishReason = event.reason;
      if (event.type !== 'text' && event.type !== 'reasoning') continue;
      if (event.type === 'reasoning' && !reply.reasoning) onText('[thinking] ');
      if (event.type === 'text' && reply.reasoning && !reply.text) onText('\n[answer] ');
      reply[event.type] += event.text;
      onText(event.text);
    }
    this.#messages = [...messages, { role: 'assistant', content: reply.text, reasoning: reply.reasoning }];

    const { promptTokens, cachedTokens, completionTokens, draftedTokens, acceptedTokens } = stream.usage;
    const { at = started, tokens = 0 } = first ?? {};
    return {
      promptTokens,
      reusedTokens: cachedTokens,
      firstTokenMs: at - started,
      tokensPerSecond:
        completionTokens > tokens
          ? (1000 * (completionTokens - tokens)) / (performance.now() - at)
          : undefined,
      draftedTokens,
      acceptedTokens,
      finishReason,
    };
  }
}
