// Random histories of every operation, against a plain model of what each sequence must hold.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { type Layer, type MediaSpan, PagewiseError, type Sequence, type Step } from '../lib/index.js';
import { expectSameBits, randomTokens, relativeError } from './support/numbers.js';
import {
  dsa,
  forward,
  full,
  PAGE_BYTES,
  qsa,
  recurrent,
  ToyModel,
  WIDTH,
  windowOf,
} from './support/toy-model.js';

const LAYOUTS: Record<string, Layer[]> = {
  full: [full, full],
  'windows and shared KV': [
    windowOf(20),
    full,
    windowOf(37),
    { ...windowOf(24), sharesKvWith: 0 },
    { ...full, sharesKvWith: 1 },
  ],
  'windows alone': [windowOf(33), windowOf(1)],
  chunks: [{ ...full, attentionChunk: 24 }, { ...full, attentionChunk: 37, sharesKvWith: 0 }, full],
  'media that sees ahead': [{ ...windowOf(24), bidirectionalMedia: true }, full],
  'MLA and quantised keys': [
    { ...full, keyDim: 64, valueDim: 32, valueInKey: true },
    { ...full, keyType: 'q8_0', valueType: 'q5_1' },
  ],
  recurrent: [full, recurrent, full],
  'recurrent and a window': [windowOf(18), recurrent, full],
  'recurrent alone': [recurrent, recurrent],
  indexers: [qsa, dsa],
};
const RUNS = Number(process.env.PAGEWISE_RUNS ?? 40);
const SEED = Number(process.env.PAGEWISE_SEED ?? 1);

interface Content {
  tokens: number[];
  media: MediaSpan[];
  scope: string;
}

interface Open extends Content {
  sequence: Sequence;
  prompt: number[];
  /** Tokens from here on may be approximate. */
  exact: number;
  busy: boolean;
}

const pick = <Item>(items: Item[], n: number) => items[n % items.length];
const whole = (media: MediaSpan[], length: number) => media.filter(({ end }) => end <= length);

class History {
  readonly open: Open[] = [];
  readonly seen: Content[] = [{ tokens: [], media: [], scope: '' }];
  readonly steps: { step: Step; rows: Open[]; finish: (commit: boolean) => void }[] = [];
  readonly exactSeen: Content[] = [];

  constructor(
    readonly model: ToyModel,
    public roomy: boolean,
    readonly counts: Record<string, number>,
  ) {}

  count(event: string) {
    this.counts[event] = (this.counts[event] ?? 0) + 1;
  }

  idle(n: number) {
    return pick(
      this.open.filter(({ busy }) => !busy),
      n,
    );
  }

  // An earlier text, cut or edited somewhere, and continued.
  start([a, b, c, d]: number[]) {
    const base = pick(this.seen.slice(a % 2 ? -3 : 0), a >> 1);
    const cut =
      b % 3 === 0
        ? base.tokens.length
        : (b >> 2) % ((c % 3 === 0 ? base.tokens.length >> 1 : base.tokens.length) + 1);
    const rest = c % 3 === 0 ? base.tokens.slice(cut + (c % 7)) : [];
    const prompt = [
      ...base.tokens.slice(0, cut),
      ...randomTokens(d % 5 === 0 ? 0 : c % (rest.length ? 5 : 70), d),
      ...rest,
    ].slice(0, 200);
    const media = whole(base.media, cut).map((span) =>
      d % 11 === 0 ? { ...span, id: `${span.id}'` } : span,
    );
    if (d % 4 === 1) {
      media.push({ start: prompt.length, end: prompt.length + 1 + (a % 20), id: `image ${b % 2}` });
      prompt.push(...Array(1 + (a % 20)).fill(100_001), ...randomTokens(a % 3, a));
    }
    const scope = d % 13 === 0 ? 'other' : base.scope;
    const shift = c % 2 === 0 ? { minRun: 16 } : undefined;
    const sequence = this.model.cache.open(prompt, {
      scope,
      media,
      shift,
      checkpoints: [a % (prompt.length + 1)],
    });
    const { matched, reused, shifted, reason } = sequence.reuse;
    expect(reused).toBeLessThanOrEqual(Math.min(matched, Math.max(0, prompt.length - 1)));
    expect(sequence.length).toBeLessThanOrEqual(Math.min(reused + shifted, Math.max(0, prompt.length - 1)));
    if (reason === 'hit') expect(reused).toBe(Math.min(matched, prompt.length - 1));
    if (!shift) expect(shifted).toBe(0);
    if (!shift) this.checkMatch({ tokens: prompt, media, scope }, matched, reason);
    this.count(reason);
    if (reused > 0) this.count('reused');
    const exact = sequence.length > reused ? reused : Infinity;
    this.open.push({
      sequence,
      prompt,
      media,
      scope,
      tokens: prompt.slice(0, sequence.length),
      exact,
      busy: false,
    });
    if (d % 3 > 0) this.finishPrompt(this.open.at(-1), 1 + (b % 90));
  }

  // No match is longer than what has been committed, and with room for everything, none is shorter.
  checkMatch(prompt: Content, matched: number, reason: string) {
    const identity = ({ tokens, media }: Content, i: number) => {
      const span = media.find(({ start, end }) => start <= i && i < end);
      return `${tokens[i]} ${span?.id} ${span?.start}`;
    };
    const common = (other: Content) => {
      let n = 0;
      while (
        n < Math.min(other.tokens.length, prompt.tokens.length) &&
        identity(other, n) === identity(prompt, n)
      )
        n++;
      return other.scope === prompt.scope ? n : 0;
    };
    expect(matched).toBeLessThanOrEqual(Math.max(...this.seen.map(common)));
    const plain = this.model.options.layers.every(
      (layer) => !('stateBytes' in layer || layer.bidirectionalMedia),
    );
    if (!this.roomy || !plain) return;
    expect(matched).toBeGreaterThanOrEqual(Math.max(0, ...this.exactSeen.map(common)));
    expect(['hit', 'cold', 'diverged', 'media']).toContain(reason);
  }

  record(entry: Open) {
    const { tokens, media, scope, exact } = entry;
    this.seen.push({ tokens: [...tokens], media, scope });
    if (exact === Infinity) this.exactSeen.push(this.seen.at(-1));
  }

  finishPrompt(entry: Open, chunk: number) {
    while (entry.sequence.length < entry.prompt.length) {
      if (!this.begin([entry], [chunk], [])) return;
      this.steps.pop().finish(true);
    }
  }

  begin(rows: Open[], sizes: number[], keeps: number[]) {
    const { cache, options } = this.model;
    const batch = rows.map((entry, i) => {
      const chunk = [...entry.sequence.nextChunk(sizes[i])];
      const tokens = chunk.length > 0 ? chunk : randomTokens(1 + (sizes[i] % 6), sizes[i]);
      const keep =
        chunk.length > 0 || keeps[i] === undefined ? tokens.length : keeps[i] % (tokens.length + 1);
      return { start: entry.tokens.length, tokens, keep, media: entry.media };
    });
    const wanted = rows.map(({ sequence }, i) => ({ sequence, tokens: batch[i].tokens }));
    if (!cache.fits(wanted)) {
      const before = cache.stats();
      expect(() => cache.begin(wanted)).toThrow(/the cache is full/);
      expect(cache.stats()).toEqual(before);
      this.count('full');
      return false;
    }
    const step = cache.begin(wanted);
    for (const entry of rows) entry.busy = true;
    const finish = (commit: boolean) => {
      for (const entry of rows) entry.busy = false;
      if (!commit) {
        forward(options.layers, step, batch, 1);
        return step.abort();
      }
      const hidden = forward(options.layers, step, batch);
      step.commit({ keep: batch.map(({ keep }) => keep) });
      let at = 0;
      rows.forEach((entry, i) => {
        const { start, tokens, keep } = batch[i];
        const own = hidden.subarray(at, at + tokens.length * WIDTH);
        at += own.length;
        if (entry.exact === Infinity) this.checkExact([...entry.tokens, ...tokens], entry.media, own, start);
        entry.tokens.push(...tokens.slice(0, keep));
        if (entry.sequence.length > entry.tokens.length) {
          this.count('spliced');
          this.record(entry);
          entry.exact = Math.min(entry.exact, entry.tokens.length);
          entry.tokens = entry.prompt.slice(0, entry.sequence.length);
        }
        this.record(entry);
      });
    };
    this.steps.push({ step, rows, finish });
    return true;
  }

  checkExact(tokens: number[], media: MediaSpan[], hidden: Float32Array, start: number) {
    const clipped = media
      .filter((span) => span.start < tokens.length)
      .map((span) => ({ ...span, end: Math.min(span.end, tokens.length) }));
    expectSameBits(hidden, this.model.cold(tokens, clipped).hidden.subarray(start * WIDTH));
  }

  step([a, b, c, d]: number[]) {
    const rows = [...new Set([this.idle(a), this.idle(b), this.idle(c)].slice(0, 1 + (d % 3)))];
    if (!rows[0] || !this.begin(rows, [1 + (b % 50), 1 + (c % 9), 1], d % 2 ? [a, b, c] : [])) return;
    if (d % 5 > 0) this.steps.pop().finish(d % 7 > 0);
  }

  endStep([a, b]: number[]) {
    if (this.steps.length > 0) this.steps.splice(a % this.steps.length, 1)[0].finish(b % 3 > 0);
  }

  fork([a]: number[]) {
    const entry = this.idle(a);
    if (entry) this.open.push({ ...entry, sequence: entry.sequence.fork(), tokens: [...entry.tokens] });
  }

  truncate([a, b]: number[]) {
    const entry = this.idle(a);
    if (!entry) return;
    const wanted =
      entry.tokens.length - (b % 2 ? b % (entry.tokens.length + 1) : Math.min(b % 8, entry.tokens.length));
    const length = entry.sequence.truncate(wanted);
    expect(length).toBeLessThanOrEqual(wanted);
    entry.tokens.length = length;
    if (length === 0) entry.exact = Infinity;
  }

  shift([a, b, c]: number[]) {
    const entry = this.idle(a);
    if (!entry) return;
    const start = b % (entry.tokens.length + 1);
    const end = start + ((c % 40) % (entry.tokens.length - start + 1));
    if (entry.media.some((span) => [start, end].some((edge) => span.start < edge && edge < span.end))) return;
    const before = this.model.cache.stats();
    try {
      entry.sequence.shift(start, end - start);
    } catch (error) {
      expect(error).toBeInstanceOf(PagewiseError);
      expect(['UNSUPPORTED', 'WINDOW_EVICTED', 'CACHE_FULL']).toContain(error.code);
      return expect(this.model.cache.stats()).toEqual(before);
    }
    if (start < end && end < entry.tokens.length) entry.exact = Math.min(entry.exact, start);
    const moved = (position: number) => (position >= end ? position - (end - start) : position);
    entry.media = entry.media
      .filter((span) => span.end <= start || span.start >= end)
      .map((span) => ({ ...span, start: moved(span.start), end: moved(span.start) + span.end - span.start }));
    entry.tokens.splice(start, end - start);
    entry.prompt = entry.prompt.toSpliced(start, end - start);
    this.record(entry);
    if (start < end) this.count('shifted');
  }

  close([a]: number[]) {
    if (this.open.length === 0) return;
    const [entry] = this.open.splice(a % this.open.length, 1);
    entry.sequence.close();
    const aborted = this.steps.findIndex(({ rows }) => rows.includes(entry));
    if (aborted >= 0) for (const row of this.steps.splice(aborted, 1)[0].rows) row.busy = false;
  }

  clear([a]: number[]) {
    if (a % 4 > 0) return;
    this.model.cache.clear();
    expect(this.model.cache.stats().cachedBytes).toBe(0);
    this.roomy = false;
  }

  // The first layer's keys depend only on their token and position, so even shifted ones must be right.
  checkFirstLayer([a]: number[]) {
    const entry = a % 2 ? this.idle(a) : this.open.at(-1);
    const [layer] = this.model.options.layers;
    if (
      !entry?.tokens.length ||
      'stateBytes' in layer ||
      whole(entry.media, entry.tokens.length).length < entry.media.length
    )
      return;
    const count = Math.min(entry.tokens.length, (layer.window ?? layer.attentionChunk ?? Infinity) - 1);
    const { stored } = this.model.cold(entry.tokens, entry.media, count);
    const { k, v } = entry.sequence.read(0, entry.tokens.length - count);
    expect(relativeError(k, stored.k)).toBeLessThan(2e-3);
    expect(relativeError(v, stored.v)).toBeLessThan(2e-3);
  }

  check() {
    const { cache, options } = this.model;
    cache.audit();
    const { liveBytes, cachedBytes } = cache.stats();
    expect(liveBytes + cachedBytes).toBeLessThanOrEqual(options.maxBytes);
    expect(this.open.map(({ sequence }) => sequence.length)).toEqual(
      this.open.map(({ tokens }) => tokens.length),
    );
  }
}

const OPERATIONS = [
  'start',
  'start',
  'start',
  'step',
  'step',
  'step',
  'endStep',
  'fork',
  'truncate',
  'shift',
  'close',
  'close',
  'close',
  'close',
  'clear',
];
const histories = fc.array(
  fc.tuple(fc.constantFrom(...OPERATIONS), fc.array(fc.noBias(fc.nat(9999)), { minLength: 4, maxLength: 4 })),
  { maxLength: 90, size: 'max' },
);

test.each(Object.entries(LAYOUTS))('every exact result equals a cold run: %s', (_, layers) => {
  const counts: Record<string, number> = {};
  const property = fc.property(histories, fc.constantFrom(14, 25, 40, 70, 100_000), (history, pages) => {
    const model = new ToyModel({ layers, maxBytes: pages * PAGE_BYTES, checkpointInterval: 48 });
    const state = new History(model, pages > 1000, counts);
    for (const [operation, numbers] of history) {
      state[operation](numbers);
      state.check();
      if (['shift', 'start', 'truncate'].includes(operation)) state.checkFirstLayer(numbers);
    }
    for (const { sequence } of state.open) sequence.close();
    expect(model.cache.stats().liveBytes).toBe(0);
    model.cache.clear();
    model.cache.audit();
    expect(model.cache.stats().cachedBytes).toBe(0);
    model.cache.close();
  });
  fc.assert(property, { seed: SEED, numRuns: RUNS });

  // The histories must have reached what they are there to test.
  const recurs = layers.some((layer) => 'stateBytes' in layer);
  const shifts = layers.every((layer) => layer.rope && !layer.indexer);
  for (const event of [
    'reused',
    'full',
    'evicted',
    ...(shifts ? ['shifted', 'spliced'] : []),
    ...(recurs ? ['no-checkpoint'] : []),
  ]) {
    expect(counts[event], event).toBeGreaterThan(0);
  }
});
