// Messages to text, by the model's Jinja template, called as transformers calls it.
import { PagewiseError } from '../errors.js';
import { parseTemplate, type Render } from '../jinja/template.js';
import { Arranger, isSystem } from './arrange.js';
import { declare } from './declare.js';
import { detectFormat } from './formats/detect.js';
import type { Description } from './formats/format.js';
import { Habits } from './habits.js';
import { MAX_MARKERS, MAX_PROMPT_CHARACTERS } from './limits.js';
import type { Markers, Section } from './markers.js';
import { renderInPieces, SAMPLE, type TemplateMessage } from './pieces.js';
import { callsOf, type PromptRequest } from './request.js';
import { SENTINELS, sentinel, type Twins } from './sentinels.js';
import type { AssistantMessage, Message } from './types.js';

/** Claude Code starts its system prompt with this line, which is for Anthropic's API and changes in every request. */
const BILLING_HEADER = /^x-anthropic-billing-header:.*\n*/;
/** The formats whose templates are known to suit `renderInPieces`, and to need it. */
const SCANNING_FORMATS = ['gemma4', 'harmony'];

/** Where the text of a message ends, or else the name of its last call. */
export interface MessageEnd {
  message: number;
  section: number;
  /** In UTF-16 units of the section's text. */
  offset: number;
}

/** The texts of the tokens that templates name. */
export interface SpecialTexts {
  bos_token: string;
  eos_token: string;
}

export interface Rendered {
  sections: Section[];
  messageEnds: MessageEnd[];
}

/** Adds the sentinel before any trailing whitespace, so that a template trims what it would have trimmed. */
function withSentinel(message: Message, index: number): Message {
  const calls = callsOf(message);
  const last = calls.at(-1);
  if (last)
    return {
      ...(message as AssistantMessage),
      toolCalls: calls.with(-1, { ...last, name: last.name + sentinel(index) }),
    };
  const text = message.content.trimEnd();
  return text
    ? { ...message, content: text + sentinel(index) + message.content.slice(text.length) }
    : message;
}

export class ChatTemplate {
  readonly description: Description;
  readonly #render: Render;
  readonly #markers: Markers;
  readonly #habits: Habits;
  readonly #arranger: Arranger;
  #sampleAgrees: boolean | undefined;

  /** `stops` are the texts of the tokens that end a reply. */
  constructor(source: string, special: SpecialTexts, stops: readonly string[], markers: Markers) {
    let render: Render;
    try {
      render = parseTemplate(source);
    } catch (cause) {
      throw new PagewiseError(
        'UNSUPPORTED',
        `the chat template cannot be read: ${(cause as Error).message}`,
        { cause },
      );
    }
    this.#render = (variables) =>
      render({ ...special, tools: null, documents: null, add_generation_prompt: true, ...variables });
    this.#markers = markers;
    this.#habits = new Habits(this.#render);
    this.description = detectFormat({ reply: this.#habits.reply, source, tokens: markers.tokens, stops });
    this.#arranger = new Arranger(this.description, this.#habits, markers);
  }

  render({ messages: given, tools, variables }: PromptRequest): Rendered {
    const { refusedBecause } = this.description;
    if (tools.length > 0 && refusedBecause !== undefined)
      throw new PagewiseError(
        'UNSUPPORTED',
        `tools cannot be used with this template, since ${refusedBecause}; another template may be given in its place`,
      );
    const messages = this.#markers
      .escapeAll(given)
      .map((message) =>
        isSystem(message) ? { ...message, content: message.content.replace(BILLING_HEADER, '') } : message,
      );
    const declared = this.#markers.escapeAll(declare(tools, this.#habits));
    const instructions = this.#arranger.instructionsFor(declared);
    const context = {
      ...this.#markers.escapeAll({
        ...variables,
        reasoning_effort: this.#habits.effortFor(variables.reasoning_effort),
      }),
      tools: declared.length > 0 && !instructions ? declared : null,
    };
    const carried: Twins<string[]> = { plain: [], measured: [] };
    const rendered = this.#texts(this.#twins(messages, instructions, carried), context);
    const texts = {
      plain: this.#arranger.restore(rendered.plain, carried.plain),
      measured: this.#arranger.restore(rendered.measured, carried.measured),
    };
    if (texts.plain.length > MAX_PROMPT_CHARACTERS)
      throw new RangeError(`messages must give a prompt of at most ${MAX_PROMPT_CHARACTERS} characters`);
    const sections = this.#markers.split(texts.plain);
    if (sections.length > MAX_MARKERS)
      throw new RangeError(`messages must give a prompt with at most ${MAX_MARKERS} special tokens`);
    const measured = this.#markers.split(texts.measured);
    const messageEnds = new Map<number, MessageEnd>();
    for (const [section, { text }] of measured.entries()) {
      let removed = 0;
      for (const { 0: found, 1: index, index: at } of text.matchAll(SENTINELS)) {
        const message = Number(index);
        if (!messageEnds.has(message)) messageEnds.set(message, { message, section, offset: at - removed });
        removed += found.length;
      }
    }
    for (const [index, message] of messages.entries()) {
      if (message.role === 'assistant' || !message.content.trim() || messageEnds.has(index)) continue;
      throw new PagewiseError(
        'UNSUPPORTED',
        `messages[${index}] is a ${message.role} message, which the model's template would leave out`,
      );
    }
    return { sections, messageEnds: [...messageEnds.values()] };
  }

  /** Sentinels could change what a template does, so they go into a second rendering, used only to find positions. */
  #twins(
    messages: readonly Message[],
    instructions = '',
    carried: Twins<string[]> = { plain: [], measured: [] },
  ): Twins<TemplateMessage[]> {
    return {
      plain: this.#arranger.arrange(messages, instructions, carried.plain),
      measured: this.#arranger.arrange(messages.map(withSentinel), instructions, carried.measured),
    };
  }

  #texts(messages: Twins<TemplateMessage[]>, context: object): Twins<string> {
    if (SCANNING_FORMATS.includes(this.description.name ?? '')) {
      try {
        const joined = this.#inPieces(messages, context);
        if (joined && this.#suitsPieces()) return joined;
      } catch {
        // The template may accept the whole conversation all the same, and otherwise refuses it below.
      }
    }
    return { plain: this.#text(messages.plain, context), measured: this.#text(messages.measured, context) };
  }

  #inPieces(messages: Twins<TemplateMessage[]>, context: object): Twins<string> | undefined {
    return renderInPieces(messages, (piece, isFirst) =>
      this.#text(piece, isFirst ? context : { ...context, tools: null }),
    );
  }

  /** An edited template may repeat the tools or the system text further on, where a piece has neither. */
  #suitsPieces(): boolean {
    const sample = () => {
      const [messages, context] = [this.#twins(SAMPLE.messages), { tools: SAMPLE.tools }];
      return this.#inPieces(messages, context)?.plain === this.#text(messages.plain, context);
    };
    this.#sampleAgrees ??= sample();
    return this.#sampleAgrees;
  }

  #text(messages: object[], context: object): string {
    try {
      return this.#render({ ...context, messages, add_generation_prompt: true });
    } catch (cause) {
      throw new RangeError(`messages were refused by the model's template: ${(cause as Error).message}`, {
        cause,
      });
    }
  }
}
