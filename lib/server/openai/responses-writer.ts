import type { ChatEvent, Usage } from '../../chat/index.js';
import type { Failure } from '../errors.js';
import { type Frame, KEEP_ALIVE, newId, unixTime, type Writer } from '../protocol.js';
import { errorBody, type Logprob, toLogprob } from './common.js';
import { InputReader } from './free-form.js';
import type { Callee } from './responses-tools.js';

export interface OutputItem {
  id: string;
  [field: string]: unknown;
}

/** The item that is being written. `text` is a call's arguments, or its input. */
type Draft = { id: string; text: string } & (
  | { type: 'reasoning' }
  | { type: 'message'; logprobs: Logprob[] }
  | { type: 'function_call'; call_id: string; callee: Callee }
  | { type: 'custom_tool_call'; call_id: string; callee: Callee; reader: InputReader }
);

const TEXT_EVENTS = {
  reasoning: 'reasoning_text',
  message: 'output_text',
  function_call: 'function_call_arguments',
  custom_tool_call: 'custom_tool_call_input',
};

function partOf(draft: Draft) {
  const { text } = draft;
  if (draft.type !== 'message') return { type: 'reasoning_text', text };
  return { type: 'output_text', text, annotations: [], logprobs: [...draft.logprobs] };
}

function callOf({ type, text, callee }: Draft & { callee: Callee }) {
  return { name: callee.name, [type === 'function_call' ? 'arguments' : 'input']: text };
}

function itemOf(draft: Draft, status: string): OutputItem {
  const { id, type } = draft;
  if ('callee' in draft)
    return { id, type, status, call_id: draft.call_id, namespace: draft.callee.namespace, ...callOf(draft) };
  const content = status === 'in_progress' ? [] : [partOf(draft)];
  return { id, type, status, content, ...(type === 'message' ? { role: 'assistant' } : { summary: [] }) };
}

function toUsage({ promptTokens, cachedTokens, completionTokens, reasoningTokens }: Usage) {
  return {
    input_tokens: promptTokens,
    input_tokens_details: { cached_tokens: cachedTokens },
    output_tokens: completionTokens,
    output_tokens_details: { reasoning_tokens: reasoningTokens },
    total_tokens: promptTokens + completionTokens,
  };
}

export class ResponseWriter implements Writer {
  readonly holdsLogprobs = true;
  readonly #head: object;
  readonly #calleeOf: (name: string) => Callee;
  readonly #onItem: (item: OutputItem) => void;
  readonly #output: OutputItem[] = [];
  #draft: Draft | undefined;
  /** Those of the tokens since the last delta. */
  #logprobs: Logprob[] = [];
  #status = 'in_progress';
  #sequenceNumber = 0;

  constructor(settings: object, calleeOf: (name: string) => Callee, onItem: (item: OutputItem) => void) {
    this.#head = {
      id: newId('resp_'),
      object: 'response',
      created_at: unixTime(),
      ...settings,
      store: false,
    };
    this.#calleeOf = calleeOf;
    this.#onItem = onItem;
  }

  start(): Frame[] {
    return ['created', 'in_progress'].map((name) => this.#event(name, { response: this.body() }));
  }

  write(event: ChatEvent): Frame[] {
    switch (event.type) {
      case 'text': {
        const opened = this.#draft?.type === 'message' ? [] : this.#openMessage();
        return [...opened, this.#append(event.text)];
      }
      case 'reasoning': {
        const opened =
          this.#draft?.type === 'reasoning'
            ? []
            : this.#open({ type: 'reasoning', id: newId('rs_'), text: '' });
        return [...opened, this.#append(event.text)];
      }
      case 'toolCall': {
        const call = { text: '', call_id: event.id, callee: this.#calleeOf(event.name) };
        return this.#open(
          call.callee.isFreeForm
            ? { type: 'custom_tool_call', id: newId('ctc_'), ...call, reader: new InputReader() }
            : { type: 'function_call', id: newId('fc_'), ...call },
        );
      }
      case 'toolArguments': {
        const text =
          this.#draft?.type === 'custom_tool_call' ? this.#draft.reader.push(event.text) : event.text;
        return text === '' ? [] : [this.#append(text)];
      }
      case 'logprob':
        this.#logprobs.push(toLogprob(event.logprob));
        return [];
      case 'finish':
        this.#status = event.reason === 'length' ? 'incomplete' : 'completed';
        // An empty reply is still a message.
        return [...(this.#draft ? [] : this.#openMessage()), ...this.#close(this.#status)];
    }
  }

  end(usage: Usage): Frame[] {
    return [this.#event(this.#status, { response: this.body(usage) })];
  }

  /** The `openai` client throws on the first of these, and Codex reads the second. */
  fail(failure: Failure): Frame[] {
    const { error } = errorBody(failure);
    this.#status = 'failed';
    return [
      { ...error, type: 'error', error, sequence_number: this.#sequenceNumber++ },
      this.#event('failed', { response: { ...this.body(), error } }),
    ];
  }

  /**
   * Codex ignores SSE comments as signs of life, so a real event is sent where possible. But `in_progress`
   * resets a client's copy of the output, so a comment is sent once an item has begun.
   */
  keepAlive(): Frame {
    return this.#draft ? KEEP_ALIVE : this.#event('in_progress', { response: this.body() });
  }

  body(usage?: Usage): object {
    return {
      ...this.#head,
      status: this.#status,
      error: null,
      incomplete_details: this.#status === 'incomplete' ? { reason: 'max_output_tokens' } : null,
      output: [...this.#output],
      usage: usage ? toUsage(usage) : null,
    };
  }

  #event(name: string, fields: object): Frame {
    return { type: `response.${name}`, sequence_number: this.#sequenceNumber++, ...fields };
  }

  /** An event about the draft's arguments, or about its one part. */
  #eventIn(draft: Draft, name: string, fields: object): Frame {
    const part = 'callee' in draft ? {} : { content_index: 0 };
    return this.#event(name, { item_id: draft.id, output_index: this.#output.length, ...part, ...fields });
  }

  #openMessage(): Frame[] {
    return this.#open({ type: 'message', id: newId('msg_'), text: '', logprobs: [] });
  }

  #open(draft: Draft): Frame[] {
    const frames = this.#close('completed');
    this.#draft = draft;
    const item = itemOf(draft, 'in_progress');
    frames.push(this.#event('output_item.added', { output_index: this.#output.length, item }));
    if (!('callee' in draft))
      frames.push(this.#eventIn(draft, 'content_part.added', { part: partOf(draft) }));
    return frames;
  }

  #append(delta: string): Frame {
    const draft = this.#draft as Draft;
    const logprobs = this.#logprobs.splice(0);
    draft.text += delta;
    if (draft.type === 'message') draft.logprobs.push(...logprobs);
    const fields = draft.type === 'message' ? { delta, logprobs } : { delta };
    return this.#eventIn(draft, `${TEXT_EVENTS[draft.type]}.delta`, fields);
  }

  #close(status: string): Frame[] {
    const draft = this.#draft;
    if (!draft) return [];
    const done = `${TEXT_EVENTS[draft.type]}.done`;
    const rest = draft.type === 'custom_tool_call' && status === 'completed' ? draft.reader.end() : '';
    const frames = rest === '' ? [] : [this.#append(rest)];
    if ('callee' in draft) frames.push(this.#eventIn(draft, done, callOf(draft)));
    else
      frames.push(
        this.#eventIn(draft, done, { text: draft.text, logprobs: partOf(draft).logprobs }),
        this.#eventIn(draft, 'content_part.done', { part: partOf(draft) }),
      );
    const item = itemOf(draft, status);
    frames.push(this.#event('output_item.done', { output_index: this.#output.length, item }));
    this.#output.push(item);
    this.#onItem(item);
    this.#draft = undefined;
    return frames;
  }
}
