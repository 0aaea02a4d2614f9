import type { FastifyBaseLogger } from 'fastify';
import type { FinishReason, Generation, Model } from 'pagewise/onnx';
import type { ChatFormat } from './chat-format.js';
import { RequestError } from './errors.js';
import type { Metrics } from './metrics.js';
import { explainMiss } from './misses.js';
import { type ChatRequest, samplingOf } from './request.js';
import { TextStream } from './text-stream.js';

export interface Services {
  model: Model;
  format: ChatFormat;
  metrics: Metrics;
}

function encode(format: ChatFormat, request: ChatRequest) {
  try {
    return format.encode(request.messages);
  } catch (error) {
    throw new RequestError(
      400,
      'invalid_request',
      `the chat template refused the messages: ${(error as Error).message}`,
    );
  }
}

/** One reply, from its prompt to its usage. */
export class Completion {
  readonly #metrics: Metrics;
  readonly #log: FastifyBaseLogger;
  readonly #prompt: { tokens: number[]; checkpoints: number[] };
  readonly #generation: Generation;
  readonly #text: TextStream;
  readonly #firstToken: () => number;
  #generated = 0;

  constructor(
    { model, format, metrics }: Services,
    request: ChatRequest,
    signal: AbortSignal,
    log: FastifyBaseLogger,
  ) {
    this.#metrics = metrics;
    this.#log = log;
    this.#firstToken = metrics.firstToken.startTimer();
    this.#prompt = encode(format, request);
    const { tokens, checkpoints } = this.#prompt;
    const limit = Math.min(model.info.contextLength, model.info.cacheLength);
    if (tokens.length > limit) {
      const message = `the messages have ${tokens.length} tokens, and this server takes at most ${limit}`;
      throw new RequestError(400, 'context_length_exceeded', message);
    }
    const { vocabSize } = model.info;
    if (Object.keys(request.logit_bias ?? {}).some((token) => Number(token) >= vocabSize)) {
      throw new RequestError(400, 'invalid_request', `logit_bias: tokens must be below ${vocabSize}`);
    }
    const wanted = request.max_completion_tokens ?? request.max_tokens ?? Infinity;
    this.#text = new TextStream((some) => format.decode(some), request.stop ?? []);
    this.#generation = model.generate(tokens, {
      ...samplingOf(request),
      // Clients ask for a large maximum out of habit, so the reply just ends where the room does.
      maxTokens: Math.min(wanted, limit - tokens.length + 1),
      stopTokens: format.stopTokens,
      scope: request.cache_salt ?? undefined,
      checkpoints,
      signal,
    });
  }

  /** The reply's text. Each token gives a piece, which may be empty. */
  async *pieces(): AsyncGenerator<string, void> {
    for await (const token of this.#generation) {
      if (this.#generated++ === 0) this.#recordStart();
      yield this.#text.push(token);
      if (this.#text.stopped) break;
    }
    if (this.#generated === 0) this.#recordStart();
    yield this.#text.rest();
  }

  get finishReason(): FinishReason {
    return this.#generation.finishReason ?? 'stop';
  }

  get usage() {
    const promptTokens = this.#prompt.tokens.length;
    return {
      prompt_tokens: promptTokens,
      completion_tokens: this.#generated,
      total_tokens: promptTokens + this.#generated,
      prompt_tokens_details: { cached_tokens: this.#generation.reuse?.reused ?? 0 },
    };
  }

  #recordStart(): void {
    const { reuse } = this.#generation;
    if (!reuse) return;
    const promptTokens = this.#prompt.tokens.length;
    this.#firstToken();
    this.#metrics.lookups.inc({ reason: reuse.reason });
    this.#metrics.promptTokens.inc(promptTokens);
    this.#metrics.cachedTokens.inc(reuse.reused);
    const miss = explainMiss(reuse, this.#prompt.checkpoints);
    if (miss) this.#log.info({ promptTokens, ...reuse }, `cache miss: ${miss}`);
  }
}
