import type { Usage } from '../../chat/index.js';
import type { Failure } from '../errors.js';
import { type Frame, KEEP_ALIVE, newId, unixTime, type Writer } from '../protocol.js';
import type { TextEvent } from '../text/types.js';
import { errorBody, type Logprob, toLogprob, toUsage } from './common.js';

interface Settings {
  model: string;
  /** For each choice, its prompt's text. */
  prompts: readonly string[];
  echo: boolean;
  logprobs: boolean;
  streamed: boolean;
  /** Whether a stream ends with a chunk that has the usage. */
  usageChunk: boolean;
}

/** What has not gone out in chunks. */
interface Choice {
  text: string;
  logprobs: (Logprob & { offset: number })[];
  /** Where the next token starts, counted from the start of the prompt. */
  offset: number;
  finishReason: string | null;
}

/** This route has a list for each field, where the others have an object for each token. */
function toColumns(logprobs: Choice['logprobs']) {
  return {
    tokens: logprobs.map(({ token }) => token),
    token_logprobs: logprobs.map(({ logprob }) => logprob),
    // Parts of characters all have one text, which the likeliest of them gets.
    top_logprobs: logprobs.map(({ top_logprobs: top }) =>
      Object.fromEntries(
        top
          .filter(({ token }, rank) => top.findIndex((other) => other.token === token) === rank)
          .map(({ token, logprob }) => [token, logprob]),
      ),
    ),
    text_offset: logprobs.map(({ offset }) => offset),
  };
}

export class TextCompletionWriter implements Writer {
  readonly holdsLogprobs: boolean;
  readonly #settings: Settings;
  readonly #head: object;
  readonly #choices: Choice[];

  constructor(settings: Settings) {
    this.holdsLogprobs = !settings.streamed;
    this.#settings = settings;
    this.#head = {
      id: newId('cmpl-'),
      object: 'text_completion',
      created: unixTime(),
      model: settings.model,
    };
    this.#choices = settings.prompts.map((prompt) => ({
      text: settings.echo ? prompt : '',
      logprobs: [],
      offset: prompt.length,
      finishReason: null,
    }));
  }

  start(): Frame[] {
    return [KEEP_ALIVE];
  }

  write(event: TextEvent): Frame[] {
    const choice = this.#choices[event.choice] as Choice;
    if (event.type === 'logprob') {
      choice.logprobs.push({ ...toLogprob(event.logprob), offset: choice.offset });
      choice.offset += event.logprob.text.length;
      return [];
    }
    if (event.type === 'text') choice.text += event.text;
    else choice.finishReason = event.reason;
    if (!this.#settings.streamed) return [];
    const chunk = { ...this.#head, choices: [this.#describe(choice, event.choice)] };
    [choice.text, choice.logprobs] = ['', []];
    return [chunk];
  }

  end(usage: Usage): Frame[] {
    const last = this.#settings.usageChunk ? [{ ...this.#head, choices: [], usage: toUsage(usage) }] : [];
    return [...last, 'data: [DONE]\n\n'];
  }

  fail(failure: Failure): Frame[] {
    return [errorBody(failure)];
  }

  keepAlive(): Frame {
    return KEEP_ALIVE;
  }

  body(usage: Usage): object {
    const choices = this.#choices.map((choice, index) => this.#describe(choice, index));
    return { ...this.#head, choices, usage: toUsage(usage) };
  }

  #describe({ text, logprobs, finishReason }: Choice, index: number) {
    const columns = this.#settings.logprobs ? toColumns(logprobs) : null;
    return { index, text, logprobs: columns, finish_reason: finishReason };
  }
}
