import { setMaxListeners } from 'node:events';
import * as check from '../checks.js';
import { PagewiseError } from '../errors.js';
import { checkCopies } from '../grammar/grammar.js';
import type { Model, Tokenizer } from '../model/index.js';
import { toLogitBias, toSignal } from '../model/requests.js';
import { type ChoiceContext, readChoice } from './choice.js';
import { BAN_BIAS } from './defaults.js';
import { concat } from './encoder.js';
import type { Format } from './formats/format.js';
import { formatOf } from './formats/index.js';
import { DEADLINE_MS } from './limits.js';
import { findMiss } from './miss.js';
import { nextRequest, rewritten } from './next-prompt.js';
import { ReplyParser } from './parser.js';
import { PromptThread, type TokenRoles } from './prompt-thread.js';
import { type PromptRequest, toRequest } from './request.js';
import { collect, merge } from './stream.js';
import type { AssistantMessage, ChatOptions, ChatRequest, ChatStream, Completion, Usage } from './types.js';

/** Each choice's seed is this far from the last, so that it is not also the seed of a request with `seed + 1`. */
const SEED_STRIDE = 2 ** 32;
const DEFAULT_MEMORY_BYTES = 64 * 2 ** 20;

/** A model that takes messages. It keeps no conversation, and its calls may overlap. */
export class Chat implements AsyncDisposable {
  readonly model: Model;
  /** How calls are written. If it is undefined, `tools` is refused. */
  readonly toolFormat: string | undefined;
  readonly #format: Format;
  readonly #thread: PromptThread;
  readonly #roles: TokenRoles;

  /** @internal */
  constructor(model: Model, thread: PromptThread, roles: TokenRoles) {
    this.model = model;
    this.toolFormat = roles.description.name;
    this.#format = formatOf(roles.description);
    this.#thread = thread;
    this.#roles = roles;
  }

  /** Resolves once the request is in the model's queue, so a refusal rejects here and not in the stream. */
  async stream(request: ChatRequest): Promise<ChatStream> {
    const { prompt: wanted, stop, n, generate } = toRequest(request);
    const { maxTokens = check.MAX_INT32, seed } = generate;
    check.integer('maxTokens', maxTokens, 1, Number.MAX_SAFE_INTEGER);
    if (seed !== undefined) check.integer('seed', seed, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
    const signal = toSignal(generate.signal);
    const { contextLength, cacheLength, vocabSize, maxSequences } = this.model.info;
    const logitBias = Object.fromEntries(toLogitBias(generate.logitBias, vocabSize));
    const limit = Math.min(contextLength, cacheLength);
    const prompt = await this.#thread.build(wanted, {
      limit,
      limitName: limit < contextLength ? 'cache' : undefined,
      signal,
    });
    const { tokens, replyPrefix, generationPrompt } = prompt;
    checkCopies(prompt.grammar, n);
    if (prompt.banned !== undefined) logitBias[prompt.banned] = BAN_BIAS;

    const own = new AbortController();
    const abort = () => own.abort(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener('abort', abort, { signal: own.signal });
    setMaxListeners(0, own.signal);
    const startChoice = (choice: number) =>
      this.model.generateIn(own, tokens, {
        ...generate,
        // The first choice keeps the seed, so it equals the reply with `n: 1`. The others step towards zero and
        // past it, to stay safe integers.
        seed:
          seed === undefined
            ? undefined
            : seed > 0
              ? seed - choice * SEED_STRIDE
              : seed + choice * SEED_STRIDE,
        maxTokens: Math.min(maxTokens, limit - tokens.length + 1),
        stopTokens: this.#roles.stopTokens,
        checkpoints: prompt.ends.map(({ length }) => length),
        grammar: prompt.grammar,
        prediction: prompt.prediction,
        logitBias,
        signal: own.signal,
      });
    const first = startChoice(0);
    const counts: Usage = {
      promptTokens: tokens.length,
      cachedTokens: 0,
      completionTokens: 0,
      reasoningTokens: 0,
      draftedTokens: 0,
      acceptedTokens: 0,
    };
    const { parallelToolCalls } = wanted;
    const tools = wanted.mayCall ? wanted.tools : [];
    let isPrefilled = false;
    const context: ChoiceContext = {
      tokenizer: this.model.tokenizer as Tokenizer,
      skippedTokens: this.#roles.skippedTokens,
      dropsSpace: this.#roles.addsSpace && !wanted.prefill,
      usage: counts,
      generate: (choice) => (choice === 0 ? first : startChoice(choice)),
      newParser: () =>
        new ReplyParser(this.#format, {
          tools,
          replyPrefix,
          stop,
          parallelToolCalls,
          answersInJson: Boolean(wanted.schema),
        }),
      prefilled: () => {
        if (!isPrefilled) this.#thread.rememberPrompt(wanted.scope, tokens);
        isPrefilled = true;
      },
      remember: (reply) =>
        this.#thread.remember({ generationPrompt, tools: wanted.tools, tokens: Int32Array.from(reply) }),
      finished: (message, reply) => {
        // Of several choices, any may be the one that goes on. Shifting would change which tokens are approximate.
        if (n > 1 || generate.speculate === false || generate.shift) return;
        void this.#expectNext(wanted, message, concat([tokens, Int32Array.from(reply)]), limit);
      },
    };
    const sources = Array.from({ length: n }, (_, choice) => readChoice(choice, context));
    const events = await merge(sources, maxSequences, () => own.abort());

    const stream: ChatStream = {
      get usage() {
        return { ...counts, cachedTokens: first.reuse ? first.reuse.reused + first.reuse.shifted : 0 };
      },
      get reuse() {
        return first.reuse;
      },
      get prefilled() {
        return first.prefilled;
      },
      get miss() {
        return first.reuse && findMiss(first.reuse, prompt, wanted.messages);
      },
      collect: () => collect(stream, n, generate.logprobs !== undefined),
      [Symbol.asyncIterator]: () => events,
    };
    return stream;
  }

  async #expectNext(request: PromptRequest, reply: AssistantMessage, computed: Int32Array, limit: number) {
    // Errors are ignored here: if that request does come, building its prompt will report them.
    const next = await this.#thread.build(nextRequest(request, reply), { limit }).catch(() => undefined);
    const expected = next && rewritten(computed, next, request.messages.length, request.scope);
    if (expected) this.model.expect(expected);
  }

  /** The whole reply at once. */
  async complete(request: ChatRequest): Promise<Completion> {
    return (await this.stream(request)).collect();
  }

  /** The length of the request's prompt, even if it is too long for the model. */
  async countTokens(request: ChatRequest): Promise<number> {
    const { prompt, generate } = toRequest(request);
    const { tokens } = await this.#thread.build(prompt, {
      limit: Infinity,
      signal: toSignal(generate.signal),
    });
    return tokens.length;
  }

  /** Ends the chat's threads. The model stays open. */
  close(): Promise<void> {
    return this.#thread.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A model with no tokenizer or no chat template is refused with `UNSUPPORTED`. */
export async function openChat(model: Model, options: ChatOptions = {}): Promise<Chat> {
  check.methods('model', model, ['generate']);
  const { tokenizer } = model;
  if (!tokenizer)
    throw new PagewiseError(
      'UNSUPPORTED',
      "the model has no tokenizer; give loadModel one with the option 'tokenizer'",
    );
  const given = check.fields('options', options, ['template', 'memoryBytes', 'deadlineMs']);
  const {
    template = tokenizer.info.chatTemplate,
    memoryBytes = DEFAULT_MEMORY_BYTES,
    deadlineMs = DEADLINE_MS,
  } = given;
  if (!template)
    throw new PagewiseError('UNSUPPORTED', 'the model has no chat template, so it is not a chat model');
  const source = check.string('template', template);
  const thread = new PromptThread(tokenizer, {
    template: source,
    memoryBytes: check.integer('memoryBytes', memoryBytes, 1, Number.MAX_SAFE_INTEGER),
    deadlineMs: check.integer('deadlineMs', deadlineMs, 1),
  });
  try {
    return new Chat(model, thread, await thread.describe());
  } catch (error) {
    await thread.close();
    throw error;
  }
}
