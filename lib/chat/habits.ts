// What a template takes and what it writes, found by rendering small conversations.

import { memo } from '../grammar/memo.js';
import type { Render } from '../jinja/template.js';
import { SAMPLE_KEYS, SAMPLE_NAMES, type SampleCall, type Samples } from './formats/detect.js';
import type { JsonSchema } from './types.js';

const [QUESTION, MARK] = ['sample_question', 'sample_mark'];
const USER = { role: 'user', content: QUESTION };
const CALL: SampleCall = { id: 'sampleid1', name: 'sample_first', arguments: { sample_key: 'sample_value' } };
const EFFORTS = ['minimal', 'low', 'medium', 'high', 'xhigh', 'max'];

const toolOf = (name: string, parameters: JsonSchema) => ({
  type: 'function',
  function: { name, description: 'A sample.', parameters },
});
const objectOf = (property: JsonSchema) => ({
  type: 'object',
  properties: Object.fromEntries(SAMPLE_KEYS.map((key) => [key, { description: 'A sample.', ...property }])),
  required: [],
});
const TOOLS = SAMPLE_NAMES.map((name) => toolOf(name, objectOf({ type: 'string' })));

export class Habits {
  /** Whether it keeps a first system message, and a later one. */
  readonly writesSystem: boolean;
  readonly writesLaterSystem: boolean;
  readonly needsAlternation: boolean;
  readonly showsTools: boolean;
  /** Whether it fails on a tool that has no `parameters`. */
  readonly needsParameters: boolean;
  /** Whether it takes a call's arguments as JSON text. */
  readonly takesArgumentsAsText: boolean = false;
  /** Whether it takes only ids of nine letters and digits. */
  readonly needsShortIds: boolean;
  /** Whether it writes a reply's text before its calls. */
  readonly writesTextFirst: boolean;
  readonly writesResults: boolean;
  /** Whether it fails on a reply that has no field for reasoning. */
  readonly needsReasoning: boolean;
  readonly #render: Render;
  readonly #known = new Map<string, boolean>();

  constructor(render: Render) {
    this.#render = render;
    const keepsSystem = (...roles: string[]) => {
      const messages = roles.map((role) => ({
        role,
        content: role === 'system' ? MARK : role,
        reasoning_content: '',
      }));
      return (
        (this.#text(messages) ?? '').split(MARK).length > roles.filter((role) => role === 'system').length
      );
    };
    this.writesSystem = keepsSystem('system', 'user');
    this.writesLaterSystem = keepsSystem('system', 'user', 'assistant', 'system', 'user');
    this.needsReasoning = this.#text([USER, { role: 'assistant', content: MARK }, USER]) === undefined;
    this.needsAlternation = this.#text([USER, USER]) === undefined;
    this.showsTools = this.#text([USER], { tools: TOOLS })?.includes(CALL.name) ?? false;

    const bare = { type: 'function', function: { name: CALL.name, description: '' } };
    this.needsParameters = this.#text([USER], { tools: [bare] }) === undefined;

    const written = (call: SampleCall, content = '') => this.reply({ content, calls: [call] }, 'result');
    // An object that is merely printed comes out in Python's quotes.
    const isWhole = (text = '') => text.includes('sample_value') && !text.includes("{'sample_key'");
    if (!isWhole(written(CALL))) {
      this.takesArgumentsAsText = true;
      this.takesArgumentsAsText = isWhole(written(CALL));
    }
    const text = written(CALL, MARK);
    this.needsShortIds = text !== undefined && written({ ...CALL, id: 'call_with_a_long_id' }) === undefined;
    this.writesTextFirst = new RegExp(`${MARK}[^]*sample_value`).test(text ?? '');
    this.writesResults = text?.includes('sample_result') ?? false;
  }

  readonly reply: Samples['reply'] = ({ content, reasoning, calls = [] }, then) => {
    const toolCalls = calls.map(({ id, name, arguments: given }) => ({
      id,
      type: 'function',
      function: { name, arguments: this.takesArgumentsAsText ? JSON.stringify(given) : given },
    }));
    const thought = this.fieldsOfReasoning(reasoning);
    const reply = {
      role: 'assistant',
      content,
      ...thought,
      ...(calls.length > 0 && { tool_calls: toolCalls }),
    };
    const results = calls.map(({ id, name }) => ({
      role: 'tool',
      content: 'sample_result',
      tool_call_id: id,
      name,
    }));
    const later = then === 'result' ? results : then === 'user' ? [{ role: 'user', content }] : [];
    const text = this.#text([USER, reply, ...later], {
      tools: TOOLS,
      add_generation_prompt: then !== undefined,
    });
    return text?.slice(text.lastIndexOf(QUESTION) + QUESTION.length);
  };

  fieldsOfReasoning(reasoning = ''): object {
    return reasoning || this.needsReasoning ? { reasoning_content: reasoning, thinking: reasoning } : {};
  }

  /** Whether a parameter's keyword makes a difference to the prompt. `value` is one that the keyword might have. */
  shows(keyword: string, type: string, value: unknown): boolean {
    const textWith = (more: object) =>
      this.#text([USER], { tools: [toolOf(CALL.name, objectOf({ type, ...more }))] });
    return memo(this.#known, `${keyword} ${type}`, () => {
      const text = textWith({ [keyword]: value });
      return text !== undefined && text !== textWith({});
    });
  }

  /** Whether the prompt has what a reference points at. */
  get showsDefinitions(): boolean {
    const parameters = {
      ...objectOf({ $ref: '#/$defs/a' }),
      $defs: { a: { type: 'string', description: MARK } },
    };
    return memo(
      this.#known,
      '$defs',
      () => this.#text([USER], { tools: [toolOf(CALL.name, parameters)] })?.includes(MARK) ?? false,
    );
  }

  /** The nearest effort that the template accepts, and the higher of two. */
  effortFor(wanted: unknown): unknown {
    const place = EFFORTS.indexOf(wanted as string);
    const distance = (effort: string) => Math.abs(EFFORTS.indexOf(effort) - place - 0.25);
    const accepts = (effort: string) =>
      memo(
        this.#known,
        `effort ${effort}`,
        () => this.#text([USER], { reasoning_effort: effort }) !== undefined,
      );
    return place < 0
      ? wanted
      : (EFFORTS.toSorted((a, b) => distance(a) - distance(b)).find(accepts) ?? wanted);
  }

  #text(messages: object[], context: object = {}): string | undefined {
    try {
      return this.#render({ ...context, messages });
    } catch {
      return undefined;
    }
  }
}
