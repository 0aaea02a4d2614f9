import type { ChatEvent, Usage } from '../../chat/index.js';
import type { Failure } from '../errors.js';
import { type Frame, KEEP_ALIVE, newId, unixTime, type Writer } from '../protocol.js';
import { errorBody, type Logprob, toLogprob, toUsage } from './common.js';

interface Settings {
  model: string;
  n: number;
  logprobs: boolean;
  streamed: boolean;
  /** Whether a stream ends with a chunk that has the usage. */
  usageChunk: boolean;
}

interface Call {
  id: string;
  type: 'function';
  function: { name: string; arguments: string };
}

class Choice {
  content = '';
  reasoning = '';
  finishReason = '';
  readonly calls: Call[] = [];
  /** Those that have not gone out in chunks. */
  readonly logprobs: Logprob[] = [];
}

const FINISH_REASONS = { stop: 'stop', length: 'length', toolCalls: 'tool_calls' };

export class CompletionWriter implements Writer {
  readonly holdsLogprobs: boolean;
  readonly #settings: Settings;
  readonly #head: object;
  readonly #choices: Choice[];

  constructor(settings: Settings) {
    this.holdsLogprobs = !settings.streamed;
    this.#settings = settings;
    this.#head = { id: newId('chatcmpl-'), created: unixTime(), model: settings.model };
    this.#choices = Array.from({ length: settings.n }, () => new Choice());
  }

  start(): Frame[] {
    return this.#choices.map((_, index) => this.#delta(index, { role: 'assistant', content: '' }));
  }

  write(event: ChatEvent): Frame[] {
    const choice = this.#choices[event.choice] as Choice;
    const send = (delta: object) => [this.#delta(event.choice, delta)];
    switch (event.type) {
      case 'text':
        choice.content += event.text;
        return send({ content: event.text });
      case 'reasoning':
        choice.reasoning += event.text;
        return send({ reasoning_content: event.text });
      case 'toolCall': {
        const call = {
          id: event.id,
          type: 'function',
          function: { name: event.name, arguments: '' },
        } as const;
        choice.calls[event.index] = structuredClone(call);
        return send({ tool_calls: [{ index: event.index, ...call }] });
      }
      case 'toolArguments':
        (choice.calls[event.index] as Call).function.arguments += event.text;
        return send({ tool_calls: [{ index: event.index, function: { arguments: event.text } }] });
      case 'logprob':
        choice.logprobs.push(toLogprob(event.logprob));
        return [];
      case 'finish':
        choice.finishReason = FINISH_REASONS[event.reason];
        return send({});
    }
  }

  end(usage: Usage): Frame[] {
    const last = this.#settings.usageChunk ? [this.#chunk({ choices: [], usage: toUsage(usage) })] : [];
    return [...last, 'data: [DONE]\n\n'];
  }

  fail(failure: Failure): Frame[] {
    return [errorBody(failure)];
  }

  keepAlive(): Frame {
    return KEEP_ALIVE;
  }

  body(usage: Usage): object {
    const choices = this.#choices.map(({ content, reasoning, calls, logprobs, finishReason }, index) => ({
      index,
      message: {
        role: 'assistant',
        content: content === '' && calls.length > 0 ? null : content,
        refusal: null,
        reasoning_content: reasoning || undefined,
        tool_calls: calls.length > 0 ? calls : undefined,
      },
      logprobs: this.#listed(logprobs),
      finish_reason: finishReason,
    }));
    return { ...this.#head, object: 'chat.completion', choices, usage: toUsage(usage) };
  }

  #listed(content: Logprob[]) {
    return this.#settings.logprobs ? { content, refusal: null } : null;
  }

  #delta(index: number, delta: object): Frame {
    const choice = this.#choices[index] as Choice;
    const logprobs = this.#listed(this.holdsLogprobs ? [] : choice.logprobs.splice(0));
    return this.#chunk({ choices: [{ index, delta, logprobs, finish_reason: choice.finishReason || null }] });
  }

  #chunk(fields: object): Frame {
    return { ...this.#head, object: 'chat.completion.chunk', ...fields };
  }
}
