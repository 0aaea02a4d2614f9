// Fits a conversation to what its template takes.
import { createHash } from 'node:crypto';
import { isObject } from '../checks.js';
import type { Description } from './formats/format.js';
import { type CallSyntax, triggersOf } from './formats/syntax.js';
import { spacedJson, writeCalls } from './formats/write-calls.js';
import type { Habits } from './habits.js';
import { parseJson } from './limits.js';
import { BREAK, fragmentsOf, type Markers } from './markers.js';
import type { TemplateMessage } from './pieces.js';
import { callsOf } from './request.js';
import type { AssistantMessage, Message, ToolCall } from './types.js';

/**
 * Marks where to put back a reply's text that the template would drop or misplace. It goes before a call's name, and a
 * message cannot forge it.
 */
const CARRIER = `${BREAK}\uFDD3`;
const CARRIED = new RegExp(`${CARRIER}(\\d+)\uFDD3`, 'g');

export const isSystem = ({ role }: Message) => role === 'system' || role === 'developer';
const joined = (a: string, b: string) => (a && b ? `${a}\n\n${b}` : a + b);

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

export class Arranger {
  readonly #description: Description;
  readonly #habits: Habits;
  readonly #markers: Markers;

  constructor(description: Description, habits: Habits, markers: Markers) {
    this.#description = description;
    this.#habits = habits;
    this.#markers = markers;
  }

  /** What tells the model of its tools, if the template does not. */
  instructionsFor(tools: readonly object[]): string {
    const { calls } = this.#description;
    if (this.#habits.showsTools || tools.length === 0 || !calls) return '';
    const example = this.#description.writesCalls
      ? ''
      : ` To call one, write:\n${writeCalls(calls, [{ name: 'NAME', arguments: { PARAMETER: 'VALUE' } }])}`;
    return `You can call these tools:\n${tools.map(spacedJson).join('\n')}\n\nCall a tool only if it helps.${example}`;
  }

  /** `carried` gets the texts for `restore`. */
  arrange(given: readonly Message[], instructions: string, carried: string[]): TemplateMessage[] {
    const leading = [...given, undefined].findIndex((message) => !message || !isSystem(message));
    const told = instructions
      ? given.toSpliced(leading, 0, { role: 'system', content: instructions })
      : given;
    const { name, calls, writesCalls } = this.#description;
    const merged = this.#merged(told);
    const isSingle = name === 'harmony' || (writesCalls && calls?.again === undefined);
    const names = new Map<string | undefined, string>();
    return (isSingle ? oneCallEach(merged) : merged).map((message) => {
      for (const call of callsOf(message)) names.set(call.id, call.name);
      if (message.role === 'assistant') return this.#assistant(message, carried);
      if (message.role !== 'tool') return message;
      const { toolCallId, name = names.get(toolCallId), ...rest } = message;
      return { ...rest, ...(name && { name }), ...(toolCallId && { tool_call_id: this.#idOf(toolCallId) }) };
    });
  }

  /** Puts each carried text before the calls that it belongs to, where the model wrote it. */
  restore(text: string, carried: readonly string[]): string {
    if (carried.length === 0) return text;
    const [opener = ''] = triggersOf(this.#description.calls as CallSyntax).keys();
    const parts = text.split(CARRIED);
    const seen = new Set<string>();
    for (let at = 1; at < parts.length; at += 2) {
      const [before, index] = [parts[at - 1] as string, parts[at] as string];
      const start = before.lastIndexOf(opener);
      // A template may repeat the name in the call's result.
      if (start >= 0 && !seen.has(index))
        parts[at - 1] = before.slice(0, start) + carried[Number(index)] + before.slice(start);
      seen.add(index);
      parts[at] = '';
    }
    return parts.join('');
  }

  /**
   * Leading system and developer messages become one. One that the template would drop joins the tool's result before
   * it, since a user's message would end the loop of calls, and otherwise becomes the user's.
   */
  #merged(messages: readonly Message[]): Message[] {
    const { writesSystem, writesLaterSystem, writesResults, needsAlternation, showsTools } = this.#habits;
    const takesResults = writesResults && (showsTools || this.#description.writesCalls);
    const systemMessages = messages.filter(isSystem).length;
    const result: Message[] = [];
    let lastWasMoved = false;
    for (let message of messages) {
      const system = isSystem(message);
      if (system && message.content === '' && systemMessages > 1) continue;
      const last = result.at(-1);
      const isLeading = last === undefined || (result.length === 1 && last.role === 'system');
      const isMoved = system || (message.role === 'tool' && !takesResults);
      if (system) {
        const isKept = isLeading ? writesSystem : writesLaterSystem;
        message = { ...message, role: isKept ? 'system' : last?.role === 'tool' ? 'tool' : 'user' };
      } else if (isMoved) {
        message = { role: 'user', content: `<tool_response>\n${message.content}\n</tool_response>` };
      }
      const repeats =
        needsAlternation && message.role !== 'tool' && last !== undefined && callsOf(last).length === 0;
      if (last?.role === message.role && (isMoved || (lastWasMoved && message.role !== 'tool') || repeats)) {
        result[result.length - 1] = {
          ...last,
          ...(message.role === 'assistant' && message),
          content: joined(last.content, message.content),
        };
      } else {
        if (needsAlternation && isLeading && message.role === 'assistant')
          result.push({ role: 'user', content: '' });
        result.push(message);
      }
      lastWasMoved = isMoved;
    }
    return result;
  }

  #assistant(
    { reasoning = '', toolCalls = [], ...message }: AssistantMessage,
    carried: string[],
  ): TemplateMessage {
    const { name, calls, writesCalls } = this.#description;
    const fields: TemplateMessage & Record<string, unknown> = {
      ...message,
      ...this.#habits.fieldsOfReasoning(reasoning),
    };
    if (toolCalls.length === 0) return fields;
    const parsed = toolCalls.map((call) => ({ name: call.name, arguments: this.#argumentsOf(call) }));
    if (calls && !writesCalls) return { ...fields, content: message.content + writeCalls(calls, parsed) };

    let carrier = '';
    if (name === 'harmony') {
      // gpt-oss's template takes either reasoning or text before a call, so both go into the reasoning.
      Object.assign(fields, { content: '', thinking: joined(reasoning, message.content) });
    } else if (calls?.open && message.content.trim() && !this.#habits.writesTextFirst) {
      carrier = `${CARRIER}${carried.push(message.content) - 1}\uFDD3`;
      fields.content = '';
    }
    fields.tool_calls = parsed.map((call, at) => ({
      id: this.#idOf((toolCalls[at] as ToolCall).id),
      type: 'function',
      function: {
        name: (at === 0 ? carrier : '') + call.name,
        arguments: this.#habits.takesArgumentsAsText ? spacedJson(call.arguments) : call.arguments,
      },
    }));
    return fields;
  }

  #idOf(id: string): string {
    return this.#habits.needsShortIds && !/^[a-z\d]{9}$/i.test(id)
      ? createHash('sha256').update(id).digest('hex').slice(0, 9)
      : id;
  }

  // The arguments are escaped again after parsing, since a JSON escape may decode to a marker. Arguments that
  // are not an object, as from a reply that was cut short, must still reach the model, or the conversation
  // could not go on.
  #argumentsOf({ arguments: json }: ToolCall): object {
    const typed = fragmentsOf(json).join('');
    const value = typed.trim() === '' ? {} : parseJson(typed);
    return this.#markers.escapeAll(isObject(value) ? value : { invalid_json: typed });
  }
}
