import type { Sequence } from '../index.js';
import type { Grammars, Matcher } from './grammar.js';
import type { Event, Request } from './protocol.js';
import { serializeError } from './rpc.js';
import { logprobsOf, Sampler } from './sampler.js';

/**
 * A request's state inside the worker. It outlives its sequence, since preemption closes that and opens
 * another.
 */
export class Job {
  readonly request: Request;
  /** The prompt, and then the output so far. */
  readonly tokens: number[];
  /** How many tokens it had when its sequence was last opened. 0 before the first time. */
  openedLength = 0;
  cancelled = false;
  /** Held back until the cache has all the tokens, so that the next turn resumes at their end. */
  ending: Event | undefined;
  #sampler: Sampler | undefined;
  #matcher: Matcher | undefined;
  readonly #grammars: Grammars;
  readonly #drafts = { draftedTokens: 0, acceptedTokens: 0 };

  constructor(request: Request, grammars: Grammars) {
    this.#grammars = grammars;
    this.request = request;
    this.tokens = Array.from(request.prompt);
  }

  /** The longest draft that could be accepted whole. The last token of the output is never fed back. */
  get draftRoom(): number {
    const { prompt, generation } = this.request;
    return generation && !this.ending ? prompt.length + generation.maxTokens - 1 - this.tokens.length : 0;
  }

  /** Up to `maxTokens` of those that the sequence lacks. */
  nextTokens(sequence: Sequence, maxTokens: number): Int32Array {
    const { length } = sequence;
    if (length < this.openedLength) return sequence.nextChunk(maxTokens);
    return Int32Array.from(this.tokens.slice(length, length + maxTokens));
  }

  /**
   * Takes the logits of the last token and of each drafted one. It samples from each in turn just as it would with
   * no draft, for as long as the draft agrees. The last event may end the request.
   */
  advance(logits: readonly Float32Array[], draft: readonly number[] = []) {
    const events: Event[] = this.ending ? [this.ending] : [];
    let accepted = 0;
    try {
      while (!this.ending) {
        const token = this.#sample(logits[accepted] as Float32Array, draft.slice(accepted), events);
        if (token === undefined || token !== draft[accepted]) break;
        accepted++;
      }
    } catch (error) {
      events.push({ kind: 'ended', id: this.request.id, error: serializeError(error) });
    }
    return { events, accepted };
  }

  /** Returns the token, unless the request has ended. */
  #sample(logits: Float32Array, draft: readonly number[], events: Event[]): number | undefined {
    const { id, prompt, generation } = this.request;
    if (!generation) return void events.push({ kind: 'ended', id, logits: logits.slice() });
    this.#sampler ??= new Sampler(generation.sampling, prompt);
    const { grammar, stopTokens, logprobs: count } = generation;
    if (grammar !== undefined) this.#matcher ??= this.#grammars.match(grammar, stopTokens);
    const token = this.#sampler.next(logits, this.#matcher);
    const isStop = stopTokens.includes(token);
    const isAccepted = token === draft[0] && !isStop;
    this.#drafts.draftedTokens += isAccepted ? 1 : draft.length;
    this.#drafts.acceptedTokens += Number(isAccepted);
    const drafts = draft.length > 0 ? { drafts: { ...this.#drafts } } : undefined;
    if (isStop) return void events.push({ kind: 'ended', id, reason: 'stop', ...drafts });
    this.#matcher?.accept(token);
    this.tokens.push(token);
    const logprobs = count === undefined ? undefined : logprobsOf(logits, token, count);
    events.push({ kind: 'token', id, token, logprobs, ...drafts });
    if (this.tokens.length - prompt.length < generation.maxTokens) return token;
    return void events.push({ kind: 'ended', id, reason: 'length' });
  }

  close(): void {
    this.#matcher = undefined;
  }
}
