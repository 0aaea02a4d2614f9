// Messages to text, by the model's Jinja template, called as transformers calls it.
import type { Template } from '@huggingface/jinja';
import { isObject } from '../checks.js';
import { PagewiseError } from '../errors.js';
import type { Format } from './formats/format.js';
import { parseTemplate } from './jinja.js';
import { MAX_MARKERS, MAX_PROMPT_CHARACTERS, parseJson } from './limits.js';
import { fragmentsOf, type Markers, type Section } from './markers.js';
import { renderInPieces, SAMPLE, type TemplateMessage } from './pieces.js';
import { callsOf, type PromptRequest } from './request.js';
import { SENTINEL, SENTINELS, sentinel, type Twins } from './sentinels.js';
import type { AssistantMessage, Message, ToolCall } from './types.js';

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

const isSystem = ({ role }: Message) => role === 'system' || role === 'developer';
const joined = (a: string, b: string) => (a && b ? `${a}\n\n${b}` : a + b);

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

/** For templates that write one call in a message: each call gets its own, and its result follows it. */
function oneCallEach(messages: readonly Message[]): Message[] {
  const result: Message[] = [];
  const moved = new Set<Message>();
  for (const [index, message] of messages.entries()) {
    const calls = callsOf(message);
    if (calls.length < 2 && !moved.has(message)) result.push(message);
    if (calls.length < 2) continue;
    const answers = new Map<string | undefined, Message[]>();
    for (const other of messages.slice(index + 1, index + 1 + calls.length).reverse()) {
      if (other.role !== 'tool' || moved.has(other)) continue;
      const alike = answers.get(other.toolCallId) ?? [];
      answers.set(other.toolCallId, alike);
      alike.push(other);
    }
    for (const [rank, call] of calls.entries()) {
      result.push({ ...(rank === 0 ? message : { content: '' }), role: 'assistant', toolCalls: [call] });
      const answer = answers.get(call.id)?.pop();
      if (!answer) continue;
      moved.add(answer);
      result.push(answer);
    }
  }
  return result;
}

export class ChatTemplate {
  readonly #template: Template;
  readonly #format: Format;
  readonly #markers: Markers;
  readonly #variables: Record<string, unknown>;
  readonly #writes: { calls: boolean; system: boolean; laterSystem: boolean };
  #sampleAgrees: boolean | undefined;

  constructor(source: string, special: SpecialTexts, format: Format, markers: Markers) {
    try {
      this.#template = parseTemplate(source);
    } catch (cause) {
      throw new PagewiseError(
        'UNSUPPORTED',
        `the chat template cannot be read: ${(cause as Error).message}`,
        { cause },
      );
    }
    this.#format = format;
    this.#markers = markers;
    this.#variables = { ...special, tools: null, documents: null };
    this.#writes = {
      calls: source.includes('tool_calls'),
      system: this.#keepsSystemMessages('system', 'user'),
      laterSystem: this.#keepsSystemMessages('system', 'user', 'assistant', 'system', 'user'),
    };
  }

  render({ messages: given, tools, variables }: PromptRequest): Rendered {
    if (tools.length > 0 && this.#format.name === undefined) {
      const known = 'those of Qwen 2.5 to 3.6, Gemma 4, gpt-oss and Llama 3.1 to 3.3 are';
      throw new PagewiseError(
        'UNSUPPORTED',
        `tools cannot be used: this template's format for calls is not known; ${known}`,
      );
    }
    const messages = this.#markers
      .escapeAll(given)
      .map((message) =>
        isSystem(message) ? { ...message, content: message.content.replace(BILLING_HEADER, '') } : message,
      );
    const declared = tools.map((tool) => ({
      type: 'function',
      function: this.#format.declare?.(tool) ?? tool,
    }));
    const context = this.#markers.escapeAll({ ...variables, tools: declared.length > 0 ? declared : null });
    const texts = this.#texts(this.#twins(messages), context);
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
      const hasCalls = callsOf(message).length > 0;
      const lost = hasCalls
        ? !this.#writes.calls
        : message.role !== 'assistant' && message.content.trim() && !messageEnds.has(index);
      if (!lost) continue;
      const what = hasCalls ? 'has tool calls' : `is a ${message.role} message`;
      throw new PagewiseError(
        'UNSUPPORTED',
        `messages[${index}] ${what}, which the model's template would leave out`,
      );
    }
    return { sections, messageEnds: [...messageEnds.values()] };
  }

  /** Whether the template writes every system message of such a conversation. */
  #keepsSystemMessages(...roles: string[]): boolean {
    const messages = roles.map((role) => ({ role, content: role === 'system' ? SENTINEL : role }));
    try {
      return (
        this.#text(messages, {}).split(SENTINEL).length > roles.filter((role) => role === 'system').length
      );
    } catch {
      return false;
    }
  }

  /** Sentinels could change what a template does, so they go into a second rendering, used only to find positions. */
  #twins(messages: readonly Message[]): Twins<TemplateMessage[]> {
    return { plain: this.#arranged(messages), measured: this.#arranged(messages.map(withSentinel)) };
  }

  #texts(messages: Twins<TemplateMessage[]>, context: object): Twins<string> {
    if (SCANNING_FORMATS.includes(this.#format.name ?? '')) {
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
      return this.#template.render({ ...this.#variables, ...context, messages, add_generation_prompt: true });
    } catch (cause) {
      throw new RangeError(`messages were refused by the model's template: ${(cause as Error).message}`, {
        cause,
      });
    }
  }

  /**
   * Fits the messages to the template. Leading system and developer messages are merged into one. A system
   * message that the template would drop becomes a user message.
   */
  #arranged(messages: readonly Message[]): TemplateMessage[] {
    const result: Message[] = [];
    let lastWasSystem = false;
    const systemMessages = messages.filter(isSystem).length;
    for (const message of messages) {
      const system = isSystem(message);
      if (system && message.content === '' && systemMessages > 1) continue;
      const last = result.at(-1);
      const isLeading = last === undefined || (result.length === 1 && last.role === 'system');
      const role = !system
        ? message.role
        : this.#writes[isLeading ? 'system' : 'laterSystem']
          ? 'system'
          : 'user';
      if (last?.role === role && (system || lastWasSystem))
        last.content = joined(last.content, message.content);
      else result.push({ ...message, role });
      lastWasSystem = system;
    }
    const names = new Map<string | undefined, string>();
    return (this.#format.singleCall ? oneCallEach(result) : result).map((message) => {
      for (const { id, name } of callsOf(message)) names.set(id, name);
      if (message.role === 'assistant') return this.#assistant(message);
      if (message.role !== 'tool') return message;
      const { toolCallId, name = names.get(toolCallId), ...rest } = message;
      return { ...rest, ...(name && { name }), ...(toolCallId && { tool_call_id: toolCallId }) };
    });
  }

  #assistant({
    reasoning = '',
    toolCalls = [],
    ...message
  }: AssistantMessage): TemplateMessage & Record<string, unknown> {
    const fields: TemplateMessage & Record<string, unknown> = message;
    if (toolCalls.length > 0) fields.tool_calls = toolCalls.map((call) => this.#call(call));
    if (this.#format.name === 'harmony' && toolCalls.length > 0) {
      // Its template has one place for whatever comes before a call.
      return { ...fields, content: '', thinking: joined(reasoning, message.content) };
    }
    return reasoning ? { ...fields, reasoning_content: reasoning, thinking: reasoning } : fields;
  }

  #call({ id, name, arguments: json }: ToolCall) {
    // The arguments are escaped again after parsing, since a JSON escape may decode to a marker. Arguments that
    // are not an object, as from a reply that was cut short, must still reach the model, or the conversation
    // could not go on.
    const typed = fragmentsOf(json).join('');
    const value = typed.trim() === '' ? {} : parseJson(typed);
    const fields = this.#markers.escapeAll(isObject(value) ? value : { invalid_json: typed });
    return { id, type: 'function', function: { name, arguments: fields } };
  }
}
