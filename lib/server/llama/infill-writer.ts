import type { Usage } from '../../chat/index.js';
import { isObject } from '../../checks.js';
import type { Failure } from '../errors.js';
import { errorBody, toLogprob } from '../openai/common.js';
import { type Frame, KEEP_ALIVE, type Writer } from '../protocol.js';
import type { TextEvent } from '../text/types.js';

interface Settings {
  model: string;
  n: number;
  streamed: boolean;
  returnsTokens: boolean;
  /** If there are any, a result has only these. A slash goes into an object. */
  responseFields: readonly string[];
  generationSettings: object;
}

type EventOf<Type> = Extract<TextEvent, { type: Type }>;

class Choice {
  /** These three are what has not gone out in chunks. */
  content = '';
  tokens: number[] = [];
  probabilities: object[] = [];
  predicted = 0;
  hasNewLine = false;
  result: Record<string, unknown> = {};
}

function toProbability({ logprob }: EventOf<'logprob'>) {
  const { top_logprobs: top, ...sampled } = toLogprob(logprob);
  const numbered = top.map((entry, rank) => ({ id: logprob.top[rank]?.id, ...entry }));
  return { id: logprob.id, ...sampled, top_logprobs: numbered };
}

function stopTypeOf({ reason, stop, isLimited }: EventOf<'finish'>): string {
  if (stop !== undefined) return 'word';
  return isLimited || reason === 'length' ? 'limit' : 'eos';
}

function timingsOf(phase: string, tokens: number, ms: number) {
  return {
    [`${phase}_n`]: tokens,
    [`${phase}_ms`]: ms,
    [`${phase}_per_token_ms`]: tokens > 0 ? ms / tokens : 0,
    [`${phase}_per_second`]: ms > 0 ? (1000 * tokens) / ms : 0,
  };
}

function select(result: Record<string, unknown>, paths: readonly string[]): Record<string, unknown> {
  const step = (value: unknown, name: string) =>
    isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
  if (paths.length === 0) return result;
  return Object.fromEntries(paths.map((path) => [path, path.split('/').reduce(step, result)]));
}

export class InfillWriter implements Writer {
  readonly holdsLogprobs: boolean;
  readonly #settings: Settings;
  readonly #choices: Choice[];
  readonly #startedAt = performance.now();
  #firstAt: number | undefined;

  constructor(settings: Settings) {
    this.holdsLogprobs = !settings.streamed;
    this.#settings = settings;
    this.#choices = Array.from({ length: settings.n }, () => new Choice());
  }

  start(): Frame[] {
    return [KEEP_ALIVE];
  }

  write(event: TextEvent, usage: Usage): Frame[] {
    this.#firstAt ??= performance.now();
    const choice = this.#choices[event.choice] as Choice;
    if (event.type === 'logprob') {
      choice.probabilities.push(toProbability(event));
      return [];
    }
    for (const token of event.tokens) choice.tokens.push(token);
    choice.predicted += event.tokens.length;
    if (event.type === 'finish') {
      const result = { ...this.#take(event.choice, usage), ...this.#ending(event, choice, usage) };
      choice.result = select(result, this.#settings.responseFields);
      return [choice.result];
    }
    choice.content += event.text;
    choice.hasNewLine ||= event.text.includes('\n');
    return this.#settings.streamed ? [{ ...this.#take(event.choice, usage), stop: false }] : [];
  }

  end(): Frame[] {
    return [];
  }

  fail(failure: Failure): Frame[] {
    return [errorBody(failure)];
  }

  keepAlive(): Frame {
    return KEEP_ALIVE;
  }

  body(): object {
    const results = this.#choices.map(({ result }) => result);
    return results.length > 1 ? results : (results[0] as object);
  }

  #take(index: number, { promptTokens }: Usage) {
    const choice = this.#choices[index] as Choice;
    const { content, tokens, probabilities, predicted } = choice;
    [choice.content, choice.tokens, choice.probabilities] = ['', [], []];
    return {
      index,
      content,
      tokens: this.#settings.streamed || this.#settings.returnsTokens ? tokens : [],
      tokens_predicted: predicted,
      tokens_evaluated: promptTokens,
      completion_probabilities: probabilities.length > 0 ? probabilities : undefined,
    };
  }

  #ending(event: EventOf<'finish'>, { predicted, hasNewLine }: Choice, usage: Usage) {
    const { promptTokens, cachedTokens, draftedTokens, acceptedTokens } = usage;
    const firstAt = this.#firstAt as number;
    return {
      stop: true,
      model: this.#settings.model,
      generation_settings: this.#settings.generationSettings,
      has_new_line: hasNewLine,
      truncated: event.isTrimmed,
      stop_type: stopTypeOf(event),
      stopping_word: event.stop ?? '',
      tokens_cached: cachedTokens,
      timings: {
        cache_n: cachedTokens,
        ...timingsOf('prompt', promptTokens - cachedTokens, firstAt - this.#startedAt),
        ...timingsOf('predicted', predicted, performance.now() - firstAt),
        ...(draftedTokens > 0 && { draft_n: draftedTokens, draft_n_accepted: acceptedTokens }),
      },
    };
  }
}
