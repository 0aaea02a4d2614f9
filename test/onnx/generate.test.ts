import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type GenerateOptions, loadModel, type Model } from '../../lib/onnx/index.js';
import { relativeError } from '../support/numbers.js';
import { edited, FLOAT } from './support/editor.js';
import { collect, F32, fixture, load, MODELS, prompt } from './support/models.js';
import { toleranceFor, withoutCloseCalls } from './support/tolerance.js';
import { Uncut } from './support/uncut.js';

test.each(MODELS.filter(({ name }) => /^extra|gemma4$|qwen35|f16/.test(name)))(
  'overlapping calls on $name match the uncut graph',
  async (given) => {
    const path = withoutCloseCalls(given.path);
    const [model, uncut] = await Promise.all([load(path, { chunkTokens: 23 }), Uncut.load(path)]);
    const first = [prompt(60, 1), prompt(5, 2), prompt(37, 3)];
    for (const prompts of [first, first.map((tokens) => [...tokens, ...prompt(11, 4)])]) {
      const all = await Promise.all(prompts.map((tokens) => model.logits(tokens)));
      for (const [i, logits] of all.entries()) {
        expect(relativeError(logits, await uncut.logits(prompts[i]))).toBeLessThan(toleranceFor(path));
      }
    }
    expect(model.stats()).toMatchObject({ reusedTokens: 102, computedTokens: 135, liveBytes: 0 });
    await uncut.close();
  },
);

describe('on one model', () => {
  let model: Model;
  let uncut: Uncut;
  beforeAll(async () => {
    const options = { ...F32, threads: 1, chunkTokens: 32, maxSequences: 4, maxQueue: 2 };
    [model, uncut] = await Promise.all([loadModel(fixture('llama'), options), Uncut.load(fixture('llama'))]);
  });
  afterAll(() => Promise.all([model.close(), uncut.close()]));

  const generate = (tokens: number[], options: GenerateOptions) => collect(model.generate(tokens, options));
  async function counting(
    name: 'steps' | 'computedTokens' | 'generatedTokens',
    action: () => Promise<unknown>,
  ) {
    const before = model.stats()[name];
    await action();
    return model.stats()[name] - before;
  }

  test('requests share passes, and each gets the greedy output of the uncut graph', async () => {
    const prompts = [prompt(40, 10), prompt(1, 11), prompt(9, 12), prompt(70, 13)];
    const expected: number[][] = [];
    for (const tokens of prompts) expected.push(await uncut.greedy(tokens, 30));
    const steps = await counting('steps', async () => {
      expect(await Promise.all(prompts.map((tokens) => generate(tokens, { maxTokens: 30 })))).toEqual(
        expected,
      );
    });
    expect(steps).toBeLessThan(90);
  });

  test('a prefix that several requests arrive with is computed once', async () => {
    const prompts = [1, 2, 3, 4].map((last) => [...prompt(200, 20), last, 0]);
    expect(await counting('computedTokens', () => Promise.all(prompts.map((p) => model.logits(p))))).toBe(
      208,
    );
  });

  test('so it is on a recurrent model', async () => {
    await using hybrid = await loadModel(fixture('lfm2'), { ...F32, threads: 1 });
    await Promise.all(
      [1, 2, 3, 4].map((seed) => hybrid.logits([...prompt(100, 20), seed, ...prompt(19, seed)])),
    );
    expect(hybrid.stats().computedTokens).toBe(180);
  });

  test('generate takes its prompt when it is called', async () => {
    const tokens = prompt(10, 23);
    const expected = await collect(model.generate(tokens, { maxTokens: 3 }));
    const generation = model.generate(tokens, { maxTokens: 3 });
    tokens.length = 0;
    expect(await collect(generation)).toEqual(expected);
  });

  test('an option that cannot reach the worker is refused by name', async () => {
    await expect(loadModel(fixture('llama'), { maxBytes: () => 1 })).rejects.toThrow(/^maxBytes must be/);
  });

  test('a short prompt overtakes a long one', async () => {
    const done = [prompt(500, 21), prompt(8, 22)].map((tokens) =>
      model.logits(tokens).then(() => tokens.length),
    );
    expect(await Promise.race(done)).toBe(8);
    await Promise.all(done);
  });

  test('it says what was reused, and why it ended', async () => {
    const tokens = prompt(20, 30);
    const first = model.generate(tokens, { maxTokens: 6 });
    const output = await collect(first);
    expect(first).toMatchObject({ finishReason: 'length', reuse: { reused: 0 } });

    const second = model.generate(tokens, { stopTokens: [output[3]] });
    expect(await collect(second)).toEqual(output.slice(0, output.indexOf(output[3])));
    expect(second).toMatchObject({ finishReason: 'stop', reuse: { reason: 'hit', reused: 19 } });

    const other = model.generate(tokens, { maxTokens: 1, scope: 'another tenant' });
    await collect(other);
    expect(other.reuse).toMatchObject({ reason: 'cold', reused: 0 });
  });

  test('by default it runs to the end of the context', async () => {
    expect(await generate(prompt(505, 31), {})).toHaveLength(8);
  });

  test('sampling options reach the sampler', async () => {
    const sample = (seed: number) => generate([1, 2], { maxTokens: 12, temperature: 2, seed });
    const [one, again, other] = await Promise.all([sample(1), sample(1), sample(2)]);
    expect(again).toEqual(one);
    expect(other).not.toEqual(one);
    expect(await generate([1], { maxTokens: 2, logitBias: { 77: 100 } })).toEqual([77, 77]);
  });

  test('aborting and leaving the loop both free the request', async () => {
    const controller = new AbortController();
    const aborted = model.generate(prompt(5, 32), { signal: controller.signal });
    expect(await aborted.next()).toMatchObject({ done: false });
    controller.abort('gone');
    await expect(aborted.next()).rejects.toMatchObject({ code: 'ABORTED', cause: 'gone' });
    expect(model.stats()).toMatchObject({ liveBytes: 0, running: 0 });

    const generated = await counting('generatedTokens', async () => {
      for await (const _ of model.generate(prompt(5, 33))) break;
    });
    expect(generated).toBeLessThan(508);
    expect(model.stats()).toMatchObject({ liveBytes: 0, running: 0 });
    await expect(model.logits([1], { signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  });

  test('the queue is bounded', async () => {
    const results = await Promise.allSettled(
      Array.from({ length: 8 }, (_, i) => generate([i], { maxTokens: 3 })),
    );
    const outcomes = results.map((result) =>
      result.status === 'rejected' ? result.reason.code : result.value.length,
    );
    expect(outcomes).toEqual([3, 3, 3, 3, 3, 3, 'BUSY', 'BUSY']);
  });

  test.each([
    [[], {}, RangeError, /tokens.length must be an integer from 1 to 512, got 0/],
    [prompt(513, 1), {}, RangeError, /tokens.length .* got 513/],
    [[1, 128], {}, RangeError, /tokens\[1\] must be an integer from 0 to 127, got 128/],
    ['text', {}, TypeError, /tokens must be an array/],
    [[1], { maxTokens: 513 }, RangeError, /maxTokens must be an integer from 1 to 512/],
    [[1], { max_tokens: 1 }, TypeError, /unknown field 'max_tokens'/],
    [[1], { temperature: -1 }, RangeError, /temperature/],
    [[1], { topP: Number.NaN }, RangeError, /topP/],
    [[1], { logitBias: { 128: 1 } }, RangeError, /key of logitBias/],
    [[1], { logitBias: new Map() }, TypeError, /logitBias must be an object/],
    [[1], { checkpoints: [2] }, RangeError, /checkpoints\[0\]/],
    [[1], { shift: { minRun: 0 } }, RangeError, /shift.minRun/],
    [[1], { signal: {} }, TypeError, /signal must be an AbortSignal/],
  ])('refuses wrong arguments, case %#', async (tokens, options, kind, message) => {
    const refused = generate(tokens as number[], options as GenerateOptions);
    await expect(refused).rejects.toThrow(kind);
    await expect(refused).rejects.toThrow(message);
  });
});

test("checkpoints let a hybrid resume at a message's end", async () => {
  const model = await load(fixture('qwen35'));
  const reuseAfter = async (scope: string, checkpoints: number[]) => {
    await model.logits(prompt(100, 1), { scope, checkpoints });
    const generation = model.generate([...prompt(50, 1), ...prompt(9, 2)], {
      scope,
      maxTokens: 1,
      shift: {},
    });
    await collect(generation);
    return generation.reuse;
  };
  expect(await reuseAfter('marked', [50])).toMatchObject({
    reused: 50,
    shiftRefused: expect.stringMatching(/recurrent/),
  });
  expect(await reuseAfter('unmarked', [])).toMatchObject({ reused: 0, reason: 'no-checkpoint' });
});

test('shifting turns keys to their new positions', async () => {
  // The first layer's keys depend on no earlier token, so with the second one's output zeroed, a shift is exact.
  const path = edited('llama', (editor) => {
    const output = editor.all('GroupQueryAttention')[1].output[0];
    const reader = editor.graph.node.filter(({ input }) => input[0] === output)[0];
    editor.insert(reader, 'Mul', [editor.constant([0], [], FLOAT)]);
  });
  const [model, uncut] = await Promise.all([load(path), Uncut.load(path)]);
  const whole = prompt(300, 1);
  const shortened = [...whole.slice(0, 20), ...whole.slice(121), 7];
  await model.logits(whole);
  const logits = await model.logits(shortened, { shift: { minRun: 64 } });
  expect(model.stats().shiftedTokens).toBeGreaterThan(150);
  expect(relativeError(logits, await uncut.logits(shortened))).toBeLessThan(toleranceFor(path));
  await uncut.close();
});

test('a request that overflows fails alone, and closing fails the rest', async () => {
  const path = edited('llama', (editor) => {
    const gains = Array.from({ length: 128 }, (_, token) => (token === 127 ? Infinity : 1));
    const gain = editor.add(editor.attention, 'Gather', [
      editor.constant(gains, [128, 1], FLOAT),
      'input_ids',
    ]);
    editor.insert(editor.attention, 'Mul', [gain]);
  });
  const model = await load(path);
  const results = await Promise.allSettled([model.logits([1, 2]), model.logits([3, 127]), model.logits([4])]);
  expect(results.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);

  const pending = expect(collect(model.generate([1], { logitBias: { 127: -100 } }))).rejects;
  await Promise.all([pending.toMatchObject({ code: 'CLOSED' }), model.close(), model.close()]);
  await expect(model.logits([1])).rejects.toMatchObject({ code: 'CLOSED' });
});

test.each([
  ['when a model is left open', 'console.log((await model.logits([1])).length)', '512\n'],
  [
    'in the middle of a pass',
    `const all = Array.from({ length: 100 }, (_, i) => model.logits(Array(500).fill(i)));
    console.log((await Promise.race(all)).length);
    setTimeout(() => process.exit(0), 20);`,
    '512\n',
  ],
])('a process that uses the built package exits cleanly %s', async (_, code, output) => {
  const script = `import { loadModel } from 'pagewise/onnx'; const model = await loadModel(process.argv[1]); ${code}`;
  const args = ['--input-type=module', '-e', script, fixture('gptoss')];
  expect(await promisify(execFile)(process.execPath, args)).toEqual({ stdout: output, stderr: '' });
});
