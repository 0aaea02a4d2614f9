// Faults that users of other systems reported. `serve` checks each result against a cold run.
import { expect, test } from 'vitest';
import { randomTokens, relativeError } from './support/numbers.js';
import { forward, full, PAGE_BYTES, recurrent, ToyModel, windowOf } from './support/toy-model.js';

const text = randomTokens;
const edited = (tokens: number[], at: number, added = 20) => [
  ...tokens.slice(0, at),
  ...text(added, 1000 + at),
];
const hybrid = [full, recurrent, full];

test('llama.cpp 21468: windows and shared KV reuse up to an edit', () => {
  const layers = [windowOf(32), full, { ...windowOf(32), sharesKvWith: 0 }, { ...full, sharesKvWith: 1 }];
  const model = new ToyModel({ layers });
  model.serve(text(200, 1));
  expect(model.serve(edited(text(200, 1), 150))).toMatchObject({
    matched: 150,
    reused: 150,
    reason: 'diverged',
  });
  expect(model.cache.explain().map(({ bytesPerToken }) => bytesPerToken)).toEqual([128, 128, 0, 0]);
});

test('llama.cpp 20225: a recurrent model goes on after its own reply', () => {
  const model = new ToyModel({ layers: hybrid });
  model.serve(text(20, 1), {}, text(10, 2));
  expect(model.serve([...text(20, 1), ...text(10, 2), ...text(10, 3)])).toMatchObject({
    reused: 30,
    reason: 'hit',
  });
});

test('llama.cpp 23013: with room for 8 states, they are spread out', () => {
  const state = { stateBytes: 2 ** 22 };
  const layers = [{ ...full, queryHeads: 1 }, state];
  const model = new ToyModel({ layers, maxBytes: 8 * state.stateBytes + 700 * PAGE_BYTES });
  const prompt = text(10_000, 1);
  const first = model.cache.open(prompt);
  model.prefill(first, 512);
  first.close();
  for (let at = 1000; at < 10_000; at += 500) {
    const probe = model.cache.open(edited(prompt, at));
    expect(at - probe.reuse.reused).toBeLessThanOrEqual(2500);
    probe.close();
  }
  expect(model.serve(edited(prompt, 5000))).toMatchObject({
    matched: 5000,
    reused: 4096,
    reason: 'no-checkpoint',
    layer: 1,
  });
});

test("ollama 18267: a change in a prompt's last tokens costs at most 8", () => {
  const model = new ToyModel({ layers: hybrid });
  model.serve(text(1000, 1));
  expect(model.serve(edited(text(1000, 1), 997))).toMatchObject({
    matched: 997,
    reused: 992,
    reason: 'no-checkpoint',
  });
});

test('mlx-lm 980: a window resumes at every position', () => {
  const model = new ToyModel({ layers: [windowOf(32), full] });
  model.serve(text(100, 1));
  for (let at = 1; at <= 100; at++) expect(model.serve(edited(text(100, 1), at, 3)).reused).toBe(at);
});

test('mlx-lm 980: under pressure, a window resumes only where the 31 tokens before are held', () => {
  for (let at = 1; at <= 100; at++) {
    // The full layer takes 7 pages, which leaves the window its last 5, from token 32 on.
    const model = new ToyModel({ layers: [windowOf(32), full], maxBytes: 12 * PAGE_BYTES });
    const first = model.cache.open(text(100, 1));
    model.prefill(first, 8);
    first.close();
    const expected = at >= 63 ? { reused: at } : { reused: 0, reason: 'window-evicted', layer: 0 };
    expect(model.serve(edited(text(100, 1), at, 3))).toMatchObject({ matched: at, ...expected });
  }
});

test('llama.cpp 21793: a header that changes length ends the match, and shifting saves the rest', () => {
  const prompt = text(1000, 1);
  const changed = prompt.toSpliced(40, 3, ...text(4, 2));
  for (const shift of [undefined, { minRun: 256 }]) {
    const model = new ToyModel({ layers: [windowOf(32), full] });
    model.serve(prompt);
    const saved = shift ? { shifted: 956, computed: 5 } : { shifted: 0, computed: 961 };
    expect(model.serve(changed, { shift })).toMatchObject({ reused: 40, reason: 'diverged', ...saved });
  }
});

test.each([
  ['room for all', 2 ** 30],
  ['room for 6 states', 6 * 2 ** 20 + 250 * PAGE_BYTES],
])('sglang 22373: a marked checkpoint outlives 10 tool rounds, with %s', (_, maxBytes) => {
  const model = new ToyModel({ layers: [full, { stateBytes: 2 ** 20 }, full], maxBytes });
  let prompt = [...text(500, 1), ...text(20, 2)];
  for (let round = 0; round < 10; round++) {
    const reply = text(15, 10 + round);
    const reused = model.serve(prompt, { checkpoints: round === 0 ? [500] : [] }, reply).reused;
    expect(reused).toBe(round === 0 ? 0 : prompt.length - 40);
    prompt = [...prompt, ...reply, ...text(40, 30 + round)];
  }
  expect(model.serve(edited(prompt, 500, 300)).reused).toBe(500);
});

test('llama.cpp 26207: another scope reuses nothing', () => {
  const model = new ToyModel({ layers: [full, full] });
  const scopes = ['', 'a', 'a\0', '\ud800', '\ud801'];
  for (const scope of scopes) {
    expect(model.serve(text(300, 1), { scope, shift: { minRun: 32 } })).toMatchObject({
      matched: 0,
      shifted: 0,
      reason: 'cold',
    });
  }
  for (const scope of scopes) expect(model.serve(text(300, 1), { scope }).reused).toBe(299);
});

test('openvino 36708: nothing resumes inside a media span', () => {
  const model = new ToyModel({ layers: [full, full] });
  const prompt = text(100, 1);
  const media = (id: string) => ({ media: [{ start: 20, end: 84, id }] });
  model.serve(prompt, media('cat'));
  expect(model.serve(edited(prompt, 50, 50), media('cat'))).toMatchObject({
    matched: 50,
    reused: 20,
    reason: 'media',
  });
  expect(model.serve(prompt, media('dog'))).toMatchObject({ matched: 20, reused: 20, reason: 'diverged' });
  expect(model.serve(prompt)).toMatchObject({ matched: 20, reused: 20 });
  expect(model.serve(prompt, media('cat'))).toMatchObject({ reused: 99, reason: 'hit' });
});

test.each([[[full, full]], [hybrid]])(
  'vllm 41400: an aborted step is not reused and leaks nothing',
  (layers) => {
    const model = new ToyModel({ layers });
    const prompt = text(65, 1);
    const sequence = model.cache.open(prompt);
    model.append(sequence, prompt.slice(0, 32));
    const { liveBytes, cachedBytes } = model.cache.stats();
    const step = model.cache.begin([{ sequence, tokens: prompt.slice(32, 64) }]);
    forward(layers, step, [{ start: 32, tokens: prompt.slice(32, 64) }], 2);
    step.abort();
    expect(model.cache.stats()).toMatchObject({ liveBytes, cachedBytes });
    expect(model.serve(prompt)).toMatchObject({ matched: 32, reused: 32 });
  },
);

test("llama.cpp 12357: a shift turns each layer's keys with its own RoPE", () => {
  // With no layer before it, a layer's keys depend only on token and position.
  const layers = [{ ...full, rope: windowOf(1).rope }, full];
  const tokens = text(100, 1);
  const alone = (layer, held) =>
    new ToyModel({ layers: [layer], keyType: 'f32' }).cold(held, [], held.length).stored;
  const { cache } = new ToyModel({ layers, keyType: 'f32' });
  const sequence = cache.open(tokens);
  const step = cache.begin([{ sequence, tokens }]);
  for (const [index, layer] of layers.entries()) step.store(index, alone(layer, tokens));
  step.commit();
  sequence.shift(10, 16);
  for (const [index, layer] of layers.entries()) {
    expect(relativeError(sequence.read(index).k, alone(layer, tokens.toSpliced(10, 16)).k)).toBeLessThan(
      1e-6,
    );
  }
});
