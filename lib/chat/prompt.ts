// Turns a request into its prompt's tokens. An earlier reply in the messages gets exactly the tokens that were
// generated for it, so that it hits the KV cache.
import { setImmediate } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { PagewiseError } from '../errors.js';
import type { Grammar } from '../grammar/grammar.js';
import type { Tokenizer } from '../model/index.js';
import { PREDICTED_TOKENS } from '../model/requests.js';
import { concat, Encoder, type TextOrTokens } from './encoder.js';
import { PromptTooLongError } from './errors.js';
import type { Description, Format } from './formats/format.js';
import { formatOf } from './formats/index.js';
import { fragmentsOf, Markers, type Section } from './markers.js';
import { type Overlap, RecentPrompts } from './recent-prompts.js';
import type { RunStep } from './render-pool.js';
import type { RendererSettings } from './renderer.js';
import { callsOf, type PromptRequest } from './request.js';
import type { MessageEnd } from './template.js';
import { canonicalReply, keyOf, TokenCache } from './token-cache.js';
import type { Tool } from './types.js';

/**
 * How many closing markers to try as the end of a past reply. gpt-oss ends its reasoning, and any preamble,
 * with the same marker as the whole reply.
 */
const CLOSERS_TO_TRY = 3;
/** The most that a template makes of a reply's length, by escapes and markup. A longer text is not parsed. */
const REWRITTEN = { times: 6, more: 4096 };
/** Bounds the search for the marker that closes a message, which some templates never write. */
const MAX_SECTIONS_TO_CLOSER = 1024;
/** With more messages and calls than this, a template that scans them all for each one can take seconds. */
const LONG_CONVERSATION = 512;
/** Other requests get a turn after this many sections are hashed. */
const SECTIONS_PER_TURN = 4096;
/** The share of the memory that is for recent prompts. The rest is for the tokens of texts and replies. */
const RECENT_SHARE = 0.25;
/** For the grammars of recent sets of tools. */
const GRAMMAR_BYTES = 2 ** 24;
/** No more of a prediction is tokenized. */
const PREDICTED_CHARACTERS = 4 * PREDICTED_TOKENS;

export interface Prompt {
  tokens: Int32Array;
  /** The length at which each message ends, in the order of the prompt. */
  ends: { message: number; length: number }[];
  grammar: Grammar | undefined;
  prediction: Int32Array;
  overlap: Overlap;
  /** A token that the reply must not have. */
  banned: number | undefined;
  /** What the reply's parser reads first. */
  replyPrefix: string;
  generationPrompt: GenerationPrompt;
}

/** The end of a prompt, which starts the reply. It begins at the last marker that later prompts also have. */
export interface GenerationPrompt {
  /** A hash of the prompt up to that marker. */
  key: string;
  /** The text from there to the reply, such as `<|im_start|>assistant\n`. */
  header: string;
  /** What the prompt has written of the reply. */
  written: string;
  /** The tokens of `header` and `written`. */
  tokens: Int32Array;
}

export interface Reply {
  generationPrompt: GenerationPrompt;
  tools: Tool[];
  tokens: Int32Array;
}

/** The section that holds the last character before `offset`, its text up to there, and all the text after. */
function splitAt(
  sections: readonly Section[],
  offset: number,
): { section: number; header: string; written: string } {
  let [section, left] = [0, offset];
  while (left > (sections[section] as Section).text.length)
    left -= (sections[section++] as Section).text.length;
  const text = sections
    .slice(section)
    .map((later) => later.text)
    .join('');
  return { section, header: text.slice(0, left), written: text.slice(left) };
}

export class PromptBuilder {
  readonly tokenCache: TokenCache;
  readonly recentPrompts: RecentPrompts;
  readonly stopTokens: number[];
  /** Control tokens that the parser does not look for. They are left out of a reply's text. */
  readonly skippedTokens: Set<number>;
  readonly addsSpace: boolean;
  readonly description: Description;
  readonly #tokenizer: Tokenizer;
  readonly #format: Format;
  readonly #markers: Markers;
  readonly #encoder: Encoder;
  readonly #run: RunStep;
  readonly #grammars = new LRUCache<string, { grammar: Grammar | undefined }>({
    maxSize: GRAMMAR_BYTES,
    sizeCalculation: ({ grammar }) => 1024 + 12 * (grammar?.labels.length ?? 0),
  });
  /** The markers that may follow a reply in a later prompt. */
  readonly #closers: Set<string>;

  static async of(
    tokenizer: Tokenizer,
    template: string,
    memoryBytes: number,
    startRenderer: (settings: RendererSettings) => Promise<RunStep>,
  ): Promise<PromptBuilder> {
    const [markers, encoder] = await Promise.all([Markers.find(tokenizer, template), Encoder.of(tokenizer)]);
    const textOf = (token: number | undefined) => (token === undefined ? '' : tokenizer.decode([token]));
    const special = {
      bos_token: textOf(tokenizer.info.bosToken),
      eos_token: textOf(tokenizer.info.eosToken),
    };
    const stops = tokenizer.info.stopTokens.map(textOf);
    const run = await startRenderer({ template, special, markers, stops, addsSpace: encoder.addsSpace });
    const description = await run("reading the model's template", (renderer) => renderer.describe());
    return new PromptBuilder(tokenizer, run, description, new Markers(markers), encoder, memoryBytes);
  }

  private constructor(
    tokenizer: Tokenizer,
    run: RunStep,
    description: Description,
    markers: Markers,
    encoder: Encoder,
    memoryBytes: number,
  ) {
    const format = formatOf(description);
    this.description = description;
    const recentBytes = Math.floor(RECENT_SHARE * memoryBytes);
    this.tokenCache = new TokenCache(memoryBytes - recentBytes);
    this.recentPrompts = new RecentPrompts(recentBytes);
    this.addsSpace = encoder.addsSpace;
    this.#tokenizer = tokenizer;
    this.#format = format;
    this.#markers = markers;
    this.#encoder = encoder;
    this.#run = run;

    const { stopTokens, controlTokens } = tokenizer.info;
    const textOf = (token: number) => tokenizer.decode([token]);
    const isParsed = (token: number) =>
      textOf(token) !== '' && format.markers.some((text) => text.startsWith(textOf(token)));
    const stops = new Set([...stopTokens, ...format.stops.flatMap((text) => markers.tokens.get(text) ?? [])]);
    this.stopTokens = [...stops].filter((token) => !isParsed(token));
    this.skippedTokens = new Set(controlTokens.filter((token) => !isParsed(token)));
    this.#closers = new Set([...stops].map(textOf).concat(format.closer ?? []));
  }

  /** Throws `PromptTooLongError` as soon as it has counted more than `limit` tokens. */
  async build(whole: PromptRequest, limit = Infinity, signal?: AbortSignal): Promise<Prompt> {
    // The renderer has no use for the prediction.
    const asked = { ...whole, prediction: '' };
    // With `toolChoice: 'none'`, leaving the tools out would change the start of the prompt, and miss the whole
    // cached conversation. So they stay if banning one token rules out every call.
    const onlyShown = !asked.mayCall && asked.tools.length > 0;
    const banned = onlyShown ? this.#markers.tokens.get(this.#format.callOpener ?? '') : undefined;
    const request = onlyShown && banned === undefined ? { ...asked, tools: [] } : asked;
    const { sections, messageEnds } = await this.#run(
      "rendering the model's template",
      (renderer) => renderer.render(request),
      signal,
      request.messages.reduce((sum, message) => sum + 1 + callsOf(message).length, 0) > LONG_CONVERSATION,
    );
    if (sections.length > limit) throw new PromptTooLongError(sections.length, limit);
    const text = sections.map((section) => section.text).join('');
    let replyPrefix = this.#format.replyPrefix(text);
    const replyStart = text.length - replyPrefix.length;
    if (request.prefill) {
      const start = this.#format.skipReasoning(replyPrefix);
      const [last] = sections.splice(-1);
      sections.push(
        ...this.#markers.split((last?.text ?? '') + start + this.#markers.escape(request.prefill)),
      );
      // The parser must not see the reasoning block: it skips whitespace after one, and the reply may continue
      // the prefill with a space.
      replyPrefix = replyPrefix ? '' : start;
    }
    if (sections.length === 0)
      throw new RangeError("messages give an empty prompt under the model's template");

    const { inputs, keys } = await this.#lookUp(sections, request);
    const encoded = await this.#encoder.encode(inputs, this.tokenCache, {
      scope: request.scope,
      limit,
      signal,
    });
    const { addsBos, bosToken } = this.#tokenizer.info;
    const start = addsBos && bosToken !== undefined && encoded[0]?.[0] !== bosToken ? [bosToken] : [];
    const tokens = concat([Int32Array.from(start), ...encoded]);
    if (tokens.length > limit) throw new PromptTooLongError(tokens.length, limit);
    const starts = [start.length];
    for (const { length } of encoded) starts.push((starts.at(-1) as number) + length);

    const ends = messageEnds.map((messageEnd, rank) => {
      const [after, hasCalls] = [
        messageEnds[rank + 1],
        Boolean(Object(request.messages[messageEnd.message]).toolCalls?.length),
      ];
      const section = this.#closerAfter(sections, messageEnd, hasCalls);
      const isClosed = section < sections.length && (!after || after.section >= section || hasCalls);
      const length = isClosed
        ? (starts[section] as number) + 1
        : (starts[messageEnd.section] ?? 0) +
          this.#tokensBefore(sections[messageEnd.section], messageEnd.offset, encoded[messageEnd.section]);
      return { message: messageEnd.message, length: Math.min(length, tokens.length) };
    });
    const { section, header, written } = splitAt(sections, replyStart);
    const generationPrompt = {
      key: keys[section] as string,
      header,
      written,
      tokens: tokens.slice(starts[section]),
    };
    return {
      tokens,
      ends,
      grammar: await this.#grammar(request, text, signal),
      prediction: await this.#predicted(whole, signal),
      overlap: this.recentPrompts.overlapWith(request.scope, tokens),
      banned,
      replyPrefix,
      generationPrompt,
    };
  }

  remember({ generationPrompt, tools, tokens }: Reply): void {
    const { key, header, written } = generationPrompt;
    const text = this.#tokenizer.decode(tokens.filter((token) => !this.skippedTokens.has(token)));
    const reply = fragmentsOf(written).join('') + text;
    this.tokenCache.setStart(key, { header, longest: reply.length });
    this.tokenCache.setTokens(
      this.#replyKey(key, header, reply, tools),
      concat([generationPrompt.tokens, tokens]),
    );
  }

  #replyKey(key: string, header: string, reply: string, tools: Tool[]): string {
    return keyOf(key, header, canonicalReply(reply, this.#format, tools));
  }

  async #predicted({ prediction, scope }: PromptRequest, signal?: AbortSignal) {
    const text = this.#markers.escape(prediction.slice(0, PREDICTED_CHARACTERS));
    const encoded = await this.#encoder.encode([text], this.tokenCache, { scope, limit: Infinity, signal });
    return concat(encoded).slice(0, PREDICTED_TOKENS);
  }

  async #grammar(
    { messages: _, variables: __, ...constraints }: PromptRequest,
    prompt: string,
    signal?: AbortSignal,
  ) {
    const { required, schema, mayCall, tools, parallelToolCalls, scope } = constraints;
    const isForced = required.length > 0 || schema !== undefined;
    if (!isForced && (!mayCall || tools.length === 0 || this.stopTokens.length === 0)) return undefined;
    if (this.stopTokens.length === 0)
      throw new PagewiseError(
        'UNSUPPORTED',
        'schema and toolChoice need a token that ends a reply, and the model has none',
      );
    const what = schema && required.length === 0 ? 'compiling the schema' : 'compiling the tools';
    const compile = () =>
      this.#run(what, (renderer) => renderer.compile(constraints, prompt, this.skippedTokens), signal);
    if (isForced) return compile();
    // An agent sends the same tools in every turn.
    const key = keyOf(scope, JSON.stringify([tools, parallelToolCalls]), this.#format.replyPrefix(prompt));
    const known = this.#grammars.get(key) ?? { grammar: await compile() };
    this.#grammars.set(key, known);
    return known.grammar;
  }

  /**
   * For each section, its text or its cached tokens, and a hash of the prompt up to its marker. If a cached
   * reply spans several sections, the first gets all its tokens and the others none.
   */
  async #lookUp(
    sections: readonly Section[],
    { scope, tools }: PromptRequest,
  ): Promise<{ inputs: TextOrTokens[]; keys: string[] }> {
    let before = keyOf(scope);
    const keys: string[] = [];
    const inputs: TextOrTokens[] = [];
    for (const [index, { marker, text }] of sections.entries()) {
      const key = keyOf(before, marker);
      before = keyOf(before, text);
      keys.push(key);
      if (index === inputs.length) inputs.push(...(this.#cachedReply(sections, index, key, tools) ?? [text]));
      if (keys.length % SECTIONS_PER_TURN === 0) await setImmediate();
    }
    return { inputs, keys };
  }

  #cachedReply(
    sections: readonly Section[],
    first: number,
    key: string,
    tools: Tool[],
  ): TextOrTokens[] | undefined {
    const { header, longest = 0 } = this.tokenCache.start(key) ?? {};
    let text = (sections[first] as Section).text;
    if (header === undefined || !text.startsWith(header)) return undefined;
    for (let end = first + 1, tries = 0; end < sections.length && tries < CLOSERS_TO_TRY; end++) {
      if (text.length - header.length > REWRITTEN.times * longest + REWRITTEN.more) break;
      const section = sections[end] as Section;
      if (this.#closers.has(section.marker)) {
        const reply = fragmentsOf(text.slice(header.length)).join('');
        const tokens = this.tokenCache.tokens(this.#replyKey(key, header, reply, tools));
        if (tokens) return [tokens, ...Array<TextOrTokens>(end - first - 1).fill(new Int32Array())];
        tries++;
      }
      text += section.text;
    }
    return undefined;
  }

  /** The section whose marker closes a message. Calls and replies may have markers of their own before it. */
  #closerAfter(sections: readonly Section[], { section }: MessageEnd, isReply: boolean): number {
    const isEnd = ({ marker }: Section) =>
      isReply
        ? this.#closers.has(marker)
        : !this.#format.markers.includes(marker) || this.#closers.has(marker);
    const most = Math.min(sections.length, section + MAX_SECTIONS_TO_CLOSER);
    for (let index = section + 1; index < most; index++) if (isEnd(sections[index] as Section)) return index;
    return sections.length;
  }

  /** For a message that no marker closes: how many of a section's tokens lie wholly before `offset`. */
  #tokensBefore(section: Section | undefined, offset: number, tokens: Int32Array = new Int32Array()): number {
    let left =
      Buffer.byteLength(fragmentsOf(section?.text.slice(0, offset) ?? '').join('')) + Number(this.addsSpace);
    const past = tokens.findIndex((token) => {
      left -= this.#tokenizer.piece(token).length;
      return left < 0;
    });
    return past < 0 ? tokens.length : past;
  }
}
