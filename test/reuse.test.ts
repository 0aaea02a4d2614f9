import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { describe, expect, test } from 'vitest';
import { expectError } from './support/errors.js';
import { expectSameBits, randomTokens as text } from './support/numbers.js';
import {
  forward,
  full,
  LAYOUTS,
  PAGE_BYTES,
  recurrent,
  ToyModel,
  WIDTH,
  windowOf,
} from './support/toy-model.js';

function chunkEnds(model: ToyModel, prompt: number[], options = {}, max = 10_000) {
  const sequence = model.cache.open(prompt, options);
  const ends = [];
  while (sequence.length < prompt.length) {
    model.append(sequence, sequence.nextChunk(max));
    ends.push(sequence.length);
  }
  expect(sequence.nextChunk(max)).toHaveLength(0);
  sequence.close();
  return ends;
}

test('reasons tell a repeat, a continuation and an edit apart', () => {
  const model = new ToyModel({ layers: LAYOUTS.full });
  expect(model.cache.open([]).reuse).toEqual({ matched: 0, reused: 0, shifted: 0, reason: 'cold' });
  expect(model.serve(text(50, 1))).toMatchObject({ matched: 0, reason: 'cold' });
  expect(model.serve(text(50, 1))).toMatchObject({ matched: 50, reused: 49, reason: 'hit' });
  expect(model.serve(text(20, 1))).toMatchObject({ matched: 20, reused: 19, reason: 'hit' });
  expect(model.serve(text(64, 1))).toMatchObject({ matched: 50, reused: 50, reason: 'hit' });
  expect(model.serve(text(70, 1))).toMatchObject({ matched: 64, reused: 64, reason: 'hit' });
  for (const at of [1, 32, 37]) {
    expect(model.serve([...text(at, 1), 7])).toMatchObject({ matched: at, reused: at, reason: 'diverged' });
  }
  expect(model.cache.stats()).toMatchObject({
    reusedTokens: 49 + 19 + 50 + 64 + 70,
    computedTokens: 50 + 2 + 14 + 6 + 3,
  });
});

test('every open is published on the diagnostics channel', () => {
  const model = new ToyModel({ layers: LAYOUTS.full });
  model.serve(text(50, 1), { scope: 'a' });
  const events = [];
  const listen = (event) => events.push(event);
  subscribe('pagewise:reuse', listen);
  const { reuse } = model.cache.open(text(60, 1), { scope: 'a' });
  unsubscribe('pagewise:reuse', listen);
  expect(events).toEqual([{ ...reuse, reused: 50, cache: model.cache, scope: 'a', promptTokens: 60 }]);
});

describe.each(Object.entries(LAYOUTS))('%s layers', (_, layers) => {
  test('a commit is reusable at once, while its sequence is open', () => {
    const model = new ToyModel({ layers });
    model.append(model.cache.open(text(45, 1)), text(45, 1));
    expect(model.serve(text(60, 1))).toMatchObject({ reused: 45, reason: 'hit' });
  });

  test('forks share pages, and then go their own ways', () => {
    const model = new ToyModel({ layers });
    const parent = model.cache.open(text(45, 1));
    model.prefill(parent);
    const { liveBytes } = model.cache.stats();
    const child = parent.fork();
    expect(model.cache.stats().liveBytes).toBe(liveBytes);
    for (const [sequence, seed] of [
      [child, 2],
      [parent, 3],
    ] as const) {
      const { hidden } = model.cold([...text(45, 1), ...text(9, seed)]);
      expectSameBits(model.append(sequence, text(9, seed)), hidden.subarray(45 * WIDTH));
    }
  });

  test('commit keeps only the accepted tokens of a draft', () => {
    const model = new ToyModel({ layers });
    const sequence = model.cache.open(text(30, 1));
    model.prefill(sequence);
    const step = model.cache.begin([{ sequence, tokens: text(6, 2) }]);
    forward(layers, step, [{ start: 30, tokens: text(6, 2), keep: 3 }]);
    step.commit({ keep: [3] });
    const kept = [...text(30, 1), ...text(3, 2)];
    expectSameBits(model.append(sequence, [5]), model.cold([...kept, 5]).hidden.subarray(33 * WIDTH));
    expect(model.serve([...text(30, 1), ...text(9, 2)]).matched).toBe(33);
  });

  test('truncate goes to the latest length that every layer accepts', () => {
    const model = new ToyModel({ layers, checkpointInterval: 64 });
    const sequence = model.cache.open(text(200, 1));
    model.prefill(sequence);
    const length = sequence.truncate(150);
    expect(length).toBe(layers.includes(recurrent) ? 128 : 150);
    expectSameBits(
      model.append(sequence, [5]),
      model.cold([...text(length, 1), 5]).hidden.subarray(length * WIDTH),
    );
    expect(sequence.truncate(0)).toBe(0);
    expect(model.cache.stats().liveBytes).toBe(0);
  });
});

test('a sequence holds only its window, or the widest of those that share it', () => {
  const heldPages = (layers) => {
    const model = new ToyModel({ layers });
    const sequence = model.cache.open(text(320, 1));
    model.prefill(sequence);
    expectError(() => sequence.read(0), 'WINDOW_EVICTED', /layer 0 has released token 0/);
    return model.cache.stats().liveBytes / PAGE_BYTES;
  };
  expect(heldPages([windowOf(33), full])).toBe(2 + 20);
  expect(heldPages([windowOf(33), { ...windowOf(65), sharesKvWith: 0 }])).toBe(4);
});

test('more kinds of window than there are groups still give the right results', () => {
  const model = new ToyModel({ layers: [3, 9, 17, 20, 33, 40, 50, 70].map(windowOf) });
  model.serve(text(150, 1));
  expect(model.serve([...text(120, 1), 7]).reused).toBe(120);
});

describe('checkpoints', () => {
  test('nextChunk ends on marks, intervals, the branch point and 8 before the end', () => {
    const model = new ToyModel({ layers: LAYOUTS.recurrent, checkpointInterval: 100 });
    expect(chunkEnds(model, text(250, 1), { checkpoints: [130, 30] })).toEqual([30, 100, 130, 200, 242, 250]);
    expect(chunkEnds(model, [...text(170, 1), ...text(40, 2)])).toEqual([170, 200, 202, 210]);
    expect(model.serve([...text(170, 1), ...text(40, 3)])).toMatchObject({ reused: 170, reason: 'diverged' });
  });

  test("one that is planned inside a media span moves to the span's start", () => {
    const model = new ToyModel({ layers: LAYOUTS.recurrent, checkpointInterval: 50 });
    const media = [{ start: 40, end: 120, id: 'a' }];
    expect(chunkEnds(model, text(170, 1), { media, checkpoints: [60] })).toEqual([40, 150, 162, 170]);
  });

  test('a model of full layers needs none', () => {
    const model = new ToyModel({ layers: LAYOUTS.full, checkpointInterval: 50 });
    expect(chunkEnds(model, text(250, 1), { checkpoints: [30] }, 128)).toEqual([128, 250]);
  });

  test('those that do not fit are skipped', () => {
    const model = new ToyModel({
      layers: [recurrent],
      maxBytes: 2 * recurrent.stateBytes,
      checkpointInterval: 10,
    });
    model.serve(text(100, 1), {}, text(5, 2));
    expect(model.serve([...text(100, 1), ...text(9, 2)]).reused).toBe(105);
  });

  test('decoding swaps two states, and allocates no third', () => {
    const model = new ToyModel({ layers: [recurrent] });
    const sequence = model.cache.open([]);
    for (const token of text(20, 1)) model.append(sequence, [token]);
    expect(model.cache.stats()).toMatchObject({
      peakBytes: 2 * recurrent.stateBytes,
      liveBytes: recurrent.stateBytes,
    });
  });
});
