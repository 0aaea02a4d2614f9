import type { Sequence } from '../index.js';
import type { Grammars, Matcher } from './grammar.js';
import type { Event, Request } from './protocol.js';
import { logprobsOf, Sampler } from './sampler.js';

/**
 * A request's state inside the worker. It outlives its sequence, since preemption closes that and opens
 * another.
 */
export class Job {
  readonly request: Request;
  /** The prompt, and then the output so far. */
  readonly tokens: number[];
  wasOpened = false;
  cancelled = false;
  #sampler: Sampler | undefined;
  #matcher: Matcher | undefined;
  readonly #grammars: Grammars;

  constructor(request: Request, grammars: Grammars) {
    this.#grammars = grammars;
    this.request = request;
    this.tokens = Array.from(request.prompt);
  }

  /** The next tokens to compute: up to `maxTokens` of the prompt, or else the token that was sampled last. */
  nextTokens(sequence: Sequence, maxTokens: number): Int32Array {
    const chunk = sequence.nextChunk(maxTokens);
    return chunk.length > 0 ? chunk : Int32Array.from(this.tokens.slice(-1));
  }

  /** Samples from the last token's logits, and returns the events to report. The last one may end the request. */
  advance(logits: Float32Array): Event[] {
    const { id, prompt, generation } = this.request;
    if (!generation) return [{ kind: 'ended', id, logits: logits.slice() }];
    this.#sampler ??= new Sampler(generation.sampling, prompt);
    const { grammar, stopTokens, logprobs: count } = generation;
    if (grammar !== undefined) this.#matcher ??= this.#grammars.match(grammar, stopTokens);
    const token = this.#sampler.next(logits, this.#matcher);
    if (stopTokens.includes(token)) return [{ kind: 'ended', id, reason: 'stop' }];
    this.#matcher?.accept(token);
    this.tokens.push(token);
    const logprobs = count === undefined ? undefined : logprobsOf(logits, token, count);
    const events: Event[] = [{ kind: 'token', id, token, logprobs }];
    if (this.tokens.length - prompt.length === generation.maxTokens) {
      events.push({ kind: 'ended', id, reason: 'length' });
    }
    return events;
  }

  close(): void {
    this.#matcher = undefined;
  }
}
