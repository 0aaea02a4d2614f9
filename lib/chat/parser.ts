// A reply's text to events, as it comes.
import type { Format, Output } from './formats/format.js';
import { findFirst, type Parsing, partialLength, Reader } from './reader.js';
import type { Tool } from './types.js';

export type Parsed =
  | { type: 'text' | 'reasoning'; text: string }
  | { type: 'toolCall'; index: number; name: string }
  | { type: 'toolArguments'; index: number; text: string };

export interface ParserOptions {
  tools: readonly Tool[];
  /** What the prompt has written of the reply. */
  replyPrefix: string;
  stop?: readonly string[];
  parallelToolCalls?: boolean;
  /** Whether a schema holds the answer to JSON. */
  answersInJson?: boolean;
}

export class ReplyParser {
  /** Whether the reply ends here, whatever the model would add. */
  done = false;
  /** The stop string that ended it. */
  stop: string | undefined;
  calls = 0;
  /** Whether the latest call's arguments are not yet whole. */
  isInCall = false;
  isReasoning = false;
  readonly #input = new Reader();
  readonly #parsing: Parsing;
  readonly #stops: readonly string[];
  #events: Parsed[] = [];
  /** Text that is held back: whitespace, which is dropped if a call follows, or what may start a stop string. */
  #heldText = '';
  #textIsOpen = true;
  /** Whitespace that is held back, and dropped if the reasoning ends here. Undefined before its first word. */
  #heldReasoning: string | undefined;

  constructor(
    format: Format,
    { tools, replyPrefix, stop = [], parallelToolCalls = true, answersInJson = false }: ParserOptions,
  ) {
    // A stop string would cut the JSON short.
    this.#stops = answersInJson ? [] : stop;
    const output: Output = {
      text: (text) => this.#text(text),
      reasoning: (text) => this.#reasoning(text),
      call: (name) => {
        this.#emitText(this.#heldText.trimEnd());
        this.#heldText = '';
        this.#textIsOpen = false;
        this.isReasoning = false;
        if (this.done) return;
        this.isInCall = true;
        this.#events.push({ type: 'toolCall', index: this.calls++, name });
      },
      argumentsEnded: () => {
        this.isInCall = false;
      },
      arguments: (text) => this.#emit({ type: 'toolArguments', index: this.calls - 1, text }),
      called: () => {
        this.done ||= !parallelToolCalls;
      },
    };
    this.#parsing = format.parse(this.#input, output, tools, answersInJson);
    this.#input.ahead = replyPrefix;
  }

  push(text: string): Parsed[] {
    this.#input.ahead += text;
    this.#parsing.next();
    return this.#events.splice(0);
  }

  /** Takes a control token, which is no part of the text but may be a stop string. */
  pushControl(text: string): Parsed[] {
    if (this.isReasoning || this.isInCall || !this.#stops.includes(text)) return [];
    const events = this.end();
    [this.done, this.stop] = [true, this.stop ?? text];
    return events;
  }

  end(): Parsed[] {
    this.#input.ended = true;
    this.#parsing.next();
    this.#emitText(this.#heldText);
    this.#heldText = '';
    return this.#events.splice(0);
  }

  #emit(event: Parsed & { text: string }): void {
    if (this.done || event.text === '') return;
    const last = this.#events.at(-1);
    if (last && 'text' in last && last.type === event.type) last.text += event.text;
    else this.#events.push(event);
  }

  #emitText(text: string): void {
    this.#emit({ type: 'text', text });
  }

  #text(piece: string): void {
    const text = this.#heldText + (this.#textIsOpen ? piece : piece.trimStart());
    if (text === '' || this.done) return;
    this.#textIsOpen = true;
    this.isReasoning = false;
    const found = findFirst(text, this.#stops);
    const certain =
      found?.at ?? Math.min(text.trimEnd().length, text.length - partialLength(text, this.#stops));
    this.#emitText(text.slice(0, certain));
    this.#heldText = text.slice(certain);
    this.stop = found?.marker;
    this.done = found !== undefined;
  }

  #reasoning(piece: string): void {
    this.isReasoning = true;
    const text = this.#heldReasoning === undefined ? piece.trimStart() : this.#heldReasoning + piece;
    if (text === '') return;
    const certain = text.trimEnd();
    this.#emit({ type: 'reasoning', text: certain });
    this.#heldReasoning = text.slice(certain.length);
  }
}
