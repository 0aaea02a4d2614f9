// The scheduler on this thread, so that a test can choose the drafts and audit the cache after every pass.
import { estimateBytes } from '../../../lib/index.js';
import type { Drafting } from '../../../lib/model/drafts/drafting.js';
import { Grammars } from '../../../lib/model/grammar.js';
import type { Event } from '../../../lib/model/protocol.js';
import { type GenerateOptions, toGenerateRequest } from '../../../lib/model/requests.js';
import { Scheduler } from '../../../lib/model/scheduler.js';
import type { openEngine } from './engine.js';

export interface Asked {
  prompt: number[];
  options: GenerateOptions;
  /** It is cancelled once it has this many tokens. */
  cancelAt?: number;
}

/** Token i spells one or two of the letters a to l, in order, so 0 is `a` and 12 is `aa`. */
export function lettersFor(vocabSize: number) {
  const letters = [...'abcdefghijkl'];
  const texts = [...letters, ...letters.flatMap((a) => letters.map((b) => a + b))];
  const pieces = Array.from({ length: vocabSize }, (_, token) => texts[token] ?? '');
  let end = 0;
  return {
    bytes: Buffer.from(pieces.join('')),
    offsets: Uint32Array.of(0, ...pieces.map(({ length }) => (end += length))),
  };
}

/** Runs the requests together. A request's `id` is its place. */
export async function schedule(
  engine: Awaited<ReturnType<typeof openEngine>>,
  requests: readonly Asked[],
  { chunkTokens = 64, drafting }: { chunkTokens?: number; drafting?: Drafting } = {},
) {
  const { cache, layers, vocabSize } = engine;
  const limits = {
    chunkTokens,
    maxSequences: 4,
    hasState: layers.some((layer) => 'stateBytes' in layer),
    bytesFor: (tokens: number) => estimateBytes({ layers }, tokens, 1),
  };
  const replies = requests.map(() => ({
    tokens: [] as number[],
    logprobs: [],
    end: undefined as Event | undefined,
  }));
  const faults: unknown[] = [];
  let done: () => void;
  const take = (event: Event) => {
    const reply = replies[event.id];
    if (event.kind === 'ended') reply.end = event;
    if (event.kind !== 'token') return;
    reply.logprobs.push(event.logprobs);
    if (reply.tokens.push(event.token) === requests[event.id].cancelAt) scheduler.cancel(event.id);
  };
  const report = ({ events }: { events: Event[] }) => {
    try {
      cache.audit();
    } catch (error) {
      faults.push(error);
    }
    events.forEach(take);
    if (replies.every(({ end }) => end)) done();
  };
  const own = { ...engine, tokenizer: undefined };
  const scheduler = new Scheduler(own, new Grammars(lettersFor(vocabSize)), limits, report, drafting);
  await new Promise<void>((resolve) => {
    done = resolve;
    for (const [id, { prompt, options }] of requests.entries()) {
      const info = { vocabSize, contextLength: 4096, cacheLength: 4096 };
      scheduler.submit({ ...toGenerateRequest(prompt, options, info), id, group: id });
    }
  });
  await scheduler.drain();
  await cache.flush();
  if (faults.length > 0) throw faults[0];
  return { replies, stats: scheduler.stats() };
}

/** Drafts the known outputs, `length` tokens at a time, and spoils those for which `spoils` says so. */
export function oracle(outputs: readonly number[][], length: number, spoils: () => boolean): Drafting {
  return {
    draft(lacking, most) {
      let left = most;
      const drafts = [...lacking.keys()].map((job) => {
        const { id, prompt } = job.request;
        const known = outputs[id].slice(job.tokens.length - prompt.length);
        const draft = Array.from({ length: Math.min(length, left, job.draftRoom) }, (_, i) =>
          spoils() ? (known[i] ?? 0) ^ 1 : (known[i] ?? 0),
        );
        left -= draft.length;
        return [job, draft] as const;
      });
      return new Map(drafts);
    },
    record() {},
  };
}
