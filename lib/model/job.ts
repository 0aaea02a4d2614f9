import type { Sequence } from '../index.js';
import type { Event, Request } from './protocol.js';
import { Sampler } from './sampler.js';

/** A request inside the worker. It outlives its sequence, which preemption closes. */
export class Job {
  readonly request: Request;
  /** The prompt, and then the output so far. */
  readonly tokens: number[];
  wasOpened = false;
  cancelled = false;
  #sampler: Sampler | undefined;

  constructor(request: Request) {
    this.request = request;
    this.tokens = Array.from(request.prompt);
  }

  /** How many leading tokens the cache could share between the two. */
  commonLength(other: Job): number {
    if (this.request.open.scope !== other.request.open.scope) return 0;
    const most = Math.min(this.tokens.length, other.tokens.length);
    let length = 0;
    while (length < most && this.tokens[length] === other.tokens[length]) length++;
    return length;
  }

  /** At most `most` of the tokens that `sequence` lacks. */
  nextTokens(sequence: Sequence, most: number): Int32Array {
    const chunk = sequence.nextChunk(most);
    return chunk.length > 0 ? chunk : Int32Array.from(this.tokens.slice(-1));
  }

  /** Takes the logits of the last token, and says what follows. The last event may be the end. */
  advance(logits: Float32Array): Event[] {
    const { id, prompt, generation } = this.request;
    if (!generation) return [{ kind: 'ended', id, logits: logits.slice() }];
    this.#sampler ??= new Sampler(generation.sampling, prompt);
    const token = this.#sampler.next(logits);
    if (generation.stopTokens.includes(token)) return [{ kind: 'ended', id, reason: 'stop' }];
    this.tokens.push(token);
    const events: Event[] = [{ kind: 'token', id, token }];
    if (this.tokens.length - prompt.length === generation.maxTokens) {
      events.push({ kind: 'ended', id, reason: 'length' });
    }
    return events;
  }
}
