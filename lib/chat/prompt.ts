// A request to its prompt's tokens. Replies that come back get the very tokens that were generated.
import { PagewiseError } from '../errors.js';
import type { Tokenizer } from '../model/index.js';
import { compileShape } from './constraint.js';
import { concat, Encoder, type Stretch } from './encoder.js';
import { PromptTooLongError } from './errors.js';
import { type Format, optional } from './formats/format.js';
import { formatOf } from './formats/index.js';
import { fragmentsOf, Markers, type Piece } from './markers.js';
import { keyOf, Memory, meaningOf } from './memory.js';
import type { PromptRequest } from './request.js';
import { ChatTemplate, type Place } from './template.js';
import type { Tool } from './types.js';

/** gpt-oss closes its reasoning, and any preamble, as it closes a whole reply. */
const CLOSERS_TO_TRY = 3;

export interface Prompt {
  tokens: Int32Array;
  /** The length at which each message ends, in the order of the prompt. */
  ends: { message: number; length: number }[];
  grammar: string | undefined;
  /** A token that the reply must not have. */
  banned: number | undefined;
  /** What the reply's parser reads first. */
  lead: string;
  opening: Opening;
}

/** The end of a prompt, from the last marker that later prompts will have too. */
export interface Opening {
  /** Names the prompt up to that marker. */
  key: string;
  /** The text from there to the reply, such as `<|im_start|>assistant\n`. */
  header: string;
  /** What the prompt has written of the reply. */
  written: string;
  /** Of `header` and `written`. */
  tokens: Int32Array;
}

export interface Reply {
  opening: Opening;
  tools: Tool[];
  tokens: Int32Array;
}

/** The piece that holds the last character before `offset`, its text up to there, and all the text after. */
function splitAt(
  pieces: readonly Piece[],
  offset: number,
): { piece: number; header: string; written: string } {
  let [piece, left] = [0, offset];
  while (left > (pieces[piece] as Piece).text.length) left -= (pieces[piece++] as Piece).text.length;
  const text = pieces
    .slice(piece)
    .map((later) => later.text)
    .join('');
  return { piece, header: text.slice(0, left), written: text.slice(left) };
}

export class PromptBuilder {
  readonly memory: Memory;
  readonly stopTokens: number[];
  /** Control tokens that the format has no use for. */
  readonly silentTokens: Set<number>;
  readonly addsSpace: boolean;
  readonly #tokenizer: Tokenizer;
  readonly #format: Format;
  readonly #markers: Markers;
  readonly #encoder: Encoder;
  readonly #template: ChatTemplate;
  /** The markers that may follow a reply in a later prompt. */
  readonly #closers: Set<string>;

  static async of(tokenizer: Tokenizer, template: string, memoryBytes: number): Promise<PromptBuilder> {
    const format = formatOf(template);
    const [markers, encoder] = await Promise.all([
      Markers.of(tokenizer, template, format),
      Encoder.of(tokenizer),
    ]);
    return new PromptBuilder(tokenizer, template, format, markers, encoder, new Memory(memoryBytes));
  }

  private constructor(
    tokenizer: Tokenizer,
    template: string,
    format: Format,
    markers: Markers,
    encoder: Encoder,
    memory: Memory,
  ) {
    this.memory = memory;
    this.addsSpace = encoder.addsSpace;
    this.#tokenizer = tokenizer;
    this.#format = format;
    this.#markers = markers;
    this.#encoder = encoder;
    this.#template = new ChatTemplate(template, tokenizer, format, markers);

    const { stopTokens, controlTokens } = tokenizer.info;
    const textOf = (token: number) => tokenizer.decode([token]);
    const isParsed = (token: number) =>
      textOf(token) !== '' && format.markers.some((text) => text.startsWith(textOf(token)));
    const stops = new Set([...stopTokens, ...format.stops.flatMap((text) => markers.tokens.get(text) ?? [])]);
    this.stopTokens = [...stops].filter((token) => !isParsed(token));
    this.silentTokens = new Set(controlTokens.filter((token) => !isParsed(token)));
    this.#closers = new Set([...stops].map(textOf).concat(format.closer ?? []));
  }

  /** Throws `PromptTooLongError` as soon as it has counted more than `limit` tokens. */
  async build(asked: PromptRequest, limit = Infinity): Promise<Prompt> {
    // Tools come first in a prompt, so leaving them out loses the whole cached conversation. They can stay if
    // banning one token rules out every call.
    const onlyShown = !asked.mayCall && asked.tools.length > 0;
    const banned = onlyShown ? this.#markers.tokens.get(this.#format.callOpener ?? '') : undefined;
    const request = onlyShown && banned === undefined ? { ...asked, tools: [] } : asked;
    const { pieces, places } = this.#template.render(request);
    const text = pieces.map((piece) => piece.text).join('');
    let lead = this.#format.lead(text);
    const replyStart = text.length - lead.length;
    if (request.prefill) {
      const start = this.#format.toText(lead);
      const [last] = pieces.splice(-1);
      pieces.push(...this.#markers.split((last?.text ?? '') + start + this.#markers.hide(request.prefill)));
      // After reasoning the parser would drop the blank that continues the prefill.
      lead = lead ? '' : start;
    }
    if (pieces.length === 0) throw new RangeError("messages give an empty prompt under the model's template");

    const { stretches, keys } = this.#recall(pieces, request);
    const encoded = await this.#encoder.encode(stretches, this.memory, request.scope, limit);
    const { addsBos, bosToken } = this.#tokenizer.info;
    const start = addsBos && bosToken !== undefined && encoded[0]?.[0] !== bosToken ? [bosToken] : [];
    const tokens = concat([Int32Array.from(start), ...encoded]);
    if (tokens.length > limit) throw new PromptTooLongError(tokens.length, limit);
    const starts = [start.length];
    for (const { length } of encoded) starts.push((starts.at(-1) as number) + length);

    const ends = places.map((place, rank) => {
      const [after, hasCalls] = [
        places[rank + 1],
        Boolean(Object(request.messages[place.message]).toolCalls?.length),
      ];
      const piece = this.#closerAfter(pieces, place, hasCalls);
      const isClosed = piece < pieces.length && (!after || after.piece >= piece || hasCalls);
      const length = isClosed
        ? (starts[piece] as number) + 1
        : (starts[place.piece] ?? 0) +
          this.#tokensBefore(pieces[place.piece], place.offset, encoded[place.piece]);
      return { message: place.message, length: Math.min(length, tokens.length) };
    });
    const { piece, header, written } = splitAt(pieces, replyStart);
    const opening = { key: keys[piece] as string, header, written, tokens: tokens.slice(starts[piece]) };
    return { tokens, ends, grammar: await this.#grammar(request, text), banned, lead, opening };
  }

  remember({ opening, tools, tokens }: Reply): void {
    const { key, header, written } = opening;
    const text = this.#tokenizer.decode(tokens.filter((token) => !this.silentTokens.has(token)));
    this.memory.setHeader(key, header);
    this.memory.setTokens(
      this.#replyKey(key, header, fragmentsOf(written).join('') + text, tools),
      concat([opening.tokens, tokens]),
    );
  }

  #replyKey(key: string, header: string, reply: string, tools: Tool[]): string {
    return keyOf(key, header, meaningOf(reply, this.#format, tools));
  }

  async #grammar(request: PromptRequest, prompt: string) {
    const { tools, mayCall, required, schema, parallelToolCalls: parallel } = request;
    if (required.length === 0 && !schema) return undefined;
    if (this.stopTokens.length === 0)
      throw new PagewiseError(
        'UNSUPPORTED',
        'schema and toolChoice need a token that ends a reply, and the model has none',
      );
    const demand =
      required.length > 0 || !schema
        ? { tools: required, answer: undefined, parallel }
        : {
            tools: mayCall ? tools : [],
            answer: [this.addsSpace ? optional(' ') : '', { json: schema, isAnswer: true }],
            parallel,
          };
    return compileShape(this.#format.shape(demand, prompt), demand.answer ? 'schema' : 'tools');
  }

  /** A stretch and a key for each piece. Of the pieces of a known reply, the first gets all the tokens. */
  #recall(
    pieces: readonly Piece[],
    { scope, tools }: PromptRequest,
  ): { stretches: Stretch[]; keys: string[] } {
    let before = keyOf(scope);
    const keys = pieces.map(({ marker, text }) => {
      const key = keyOf(before, marker);
      before = keyOf(before, text);
      return key;
    });
    const stretches: Stretch[] = [];
    for (const [index, { text }] of pieces.entries()) {
      if (index === stretches.length)
        stretches.push(...(this.#knownReply(pieces, index, keys[index] as string, tools) ?? [text]));
    }
    return { stretches, keys };
  }

  #knownReply(pieces: readonly Piece[], first: number, key: string, tools: Tool[]): Stretch[] | undefined {
    const header = this.memory.header(key);
    let text = (pieces[first] as Piece).text;
    if (header === undefined || !text.startsWith(header)) return undefined;
    for (let end = first + 1, tries = 0; end < pieces.length && tries < CLOSERS_TO_TRY; end++) {
      const piece = pieces[end] as Piece;
      if (this.#closers.has(piece.marker)) {
        const reply = fragmentsOf(text.slice(header.length)).join('');
        const tokens = this.memory.tokens(this.#replyKey(key, header, reply, tools));
        if (tokens) return [tokens, ...Array<Stretch>(end - first - 1).fill(new Int32Array())];
        tries++;
      }
      text += piece.text;
    }
    return undefined;
  }

  /** The piece whose marker closes a message. Calls and replies may have markers of their own before it. */
  #closerAfter(pieces: readonly Piece[], { piece }: Place, isReply: boolean): number {
    const isEnd = ({ marker }: Piece) =>
      isReply
        ? this.#closers.has(marker)
        : !this.#format.markers.includes(marker) || this.#closers.has(marker);
    let index = piece + 1;
    while (index < pieces.length && !isEnd(pieces[index] as Piece)) index++;
    return index;
  }

  /** For a message that no marker closes: how many of a piece's tokens lie wholly before `offset`. */
  #tokensBefore(piece: Piece | undefined, offset: number, tokens: Int32Array = new Int32Array()): number {
    let left =
      Buffer.byteLength(fragmentsOf(piece?.text.slice(0, offset) ?? '').join('')) + Number(this.addsSpace);
    const past = tokens.findIndex((token) => {
      left -= this.#tokenizer.piece(token).length;
      return left < 0;
    });
    return past < 0 ? tokens.length : past;
  }
}
