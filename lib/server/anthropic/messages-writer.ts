import type { ChatEvent, Usage } from '../../chat/index.js';
import { isObject } from '../../checks.js';
import { Failure } from '../errors.js';
import { type Frame, newId, type Writer } from '../protocol.js';

/** `text` is a call's input, as JSON. */
type Block = { text: string } & (
  | { type: 'text' | 'thinking' }
  | { type: 'tool_use'; id: string; name: string }
);

const STOP_REASONS = { stop: 'end_turn', length: 'max_tokens', toolCalls: 'tool_use' };
const ERROR_TYPES: Partial<Record<number, string>> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
};
/** Nothing is signed, but clients drop a thinking block that has no signature. */
const SIGNATURE = 'unsigned';

export function errorBody({ status, message }: Failure) {
  const type = ERROR_TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'api_error');
  return { type: 'error', error: { type, message } };
}

function isJsonObject(json: string): boolean {
  try {
    return isObject(JSON.parse(json));
  } catch {
    return false;
  }
}

function contentOf(block: Block) {
  const { type, text } = block;
  if (type === 'tool_use') return { type, id: block.id, name: block.name, input: JSON.parse(text || '{}') };
  return type === 'text' ? { type, text } : { type, thinking: text, signature: text && SIGNATURE };
}

/**
 * In Anthropic's usage, `input_tokens` leaves out the cached tokens, so the three input counts add up to the
 * prompt.
 */
function toUsage({ promptTokens, cachedTokens, completionTokens }: Usage) {
  return {
    input_tokens: promptTokens - cachedTokens,
    cache_creation_input_tokens: 0,
    cache_read_input_tokens: cachedTokens,
    output_tokens: completionTokens,
  };
}

export class MessageWriter implements Writer {
  readonly #head: object;
  readonly #blocks: Block[] = [];
  #started = false;
  #ending: { stop_reason: string | null; stop_sequence: string | null } = {
    stop_reason: null,
    stop_sequence: null,
  };

  constructor(model: string) {
    this.#head = { id: newId('msg_'), type: 'message', role: 'assistant', model };
  }

  /** `message_start` has the cached tokens, so it waits for the first event. */
  start(): Frame[] {
    return [this.keepAlive()];
  }

  write(event: ChatEvent, usage: Usage): Frame[] {
    const opening = this.#started
      ? []
      : [{ type: 'message_start', message: this.body({ ...usage, completionTokens: 0 }) }];
    this.#started = true;
    return [...opening, ...this.#framesOf(event)];
  }

  end(usage: Usage): Frame[] {
    return [{ type: 'message_delta', delta: this.#ending, usage: toUsage(usage) }, { type: 'message_stop' }];
  }

  fail(failure: Failure): Frame[] {
    return [errorBody(failure)];
  }

  keepAlive(): Frame {
    return { type: 'ping' };
  }

  body(usage: Usage): object {
    return { ...this.#head, content: this.#blocks.map(contentOf), ...this.#ending, usage: toUsage(usage) };
  }

  #framesOf(event: ChatEvent): Frame[] {
    switch (event.type) {
      case 'text':
        return [...this.#enter('text'), this.#append('text_delta', 'text', event.text)];
      case 'reasoning':
        return [...this.#enter('thinking'), this.#append('thinking_delta', 'thinking', event.text)];
      case 'toolCall':
        return this.#open({ type: 'tool_use', id: event.id, name: event.name, text: '' });
      case 'toolArguments':
        return [this.#append('input_json_delta', 'partial_json', event.text)];
      case 'logprob':
        return [];
      case 'finish': {
        const stop = event.reason === 'stop' ? event.stop : undefined;
        this.#ending = {
          stop_reason: stop ? 'stop_sequence' : STOP_REASONS[event.reason],
          stop_sequence: stop ?? null,
        };
        return this.#close(event.reason === 'length');
      }
    }
  }

  /** An event about the last block. */
  #event(name: string, fields: object = {}): Frame {
    return { type: `content_block_${name}`, index: this.#blocks.length - 1, ...fields };
  }

  #enter(type: 'text' | 'thinking'): Frame[] {
    return this.#blocks.at(-1)?.type === type ? [] : this.#open({ type, text: '' });
  }

  #open(block: Block): Frame[] {
    const closed = this.#close();
    this.#blocks.push(block);
    return [...closed, this.#event('start', { content_block: contentOf(block) })];
  }

  #append(type: string, field: string, text: string): Frame {
    (this.#blocks.at(-1) as Block).text += text;
    return this.#event('delta', { delta: { type, [field]: text } });
  }

  /** An input is an object here and not a text, so one that is incomplete cannot be passed on as it is. */
  #close(isCut = false): Frame[] {
    const last = this.#blocks.at(-1);
    if (!last) return [];
    if (last.type === 'tool_use' && (isCut || last.text !== '') && !isJsonObject(last.text)) {
      if (!isCut)
        throw new Failure(
          500,
          'invalid_tool_call',
          "the model's call has arguments that are not a JSON object",
        );
      // The body leaves it out, lest a client run it with no input. A stream has sent what there was.
      const stopped = this.#event('stop');
      this.#blocks.pop();
      return [stopped];
    }
    const signed = this.#event('delta', { delta: { type: 'signature_delta', signature: SIGNATURE } });
    return [...(last.type === 'thinking' ? [signed] : []), this.#event('stop')];
  }
}
