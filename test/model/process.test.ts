// The process boundary, on a scripted engine, so that it can fail on cue and needs no llama.cpp.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { startModel } from '../../lib/model/model.js';
import { processHost } from '../../lib/model/process-host.js';
import { toOptions } from '../../lib/model/settings.js';
import { collect } from '../onnx/support/models.js';
import { MemoryStore } from '../store/support.js';
import { hasProc, isRunning, modelProcesses, readProc } from '../support/processes.js';
import { ABORT, HANG, THROW } from './support/script.js';

const ENGINE = new URL('support/engine.ts', import.meta.url);
const PATIENCE = { timeout: 60_000 };

async function load(options = {}, path = 'counts') {
  const model = await startModel(processHost(ENGINE), path, toOptions(options));
  onTestFinished(() => model.close());
  return model;
}

const failed = (message: RegExp) => ({
  name: 'PagewiseError',
  code: 'MODEL_FAILED',
  message: expect.stringMatching(message),
});
const hanging = (pid: number) => vi.waitFor(() => expect(readProc(pid, 'comm')).toBe('hanging\n'), PATIENCE);

test('tokens, logits and text cross, and so do cancelling and a full queue', async () => {
  const model = await load({ maxSequences: 1, maxQueue: 1 });
  expect(await collect(model.generate([7], { maxTokens: 3 }))).toEqual([8, 9, 10]);
  expect((await model.logits([41])).indexOf(1)).toBe(42);
  const tokens = await model.tokenizer.encode('né');
  expect([[...tokens], model.tokenizer.decode(tokens)]).toEqual([[110, 195, 169], 'né']);
  expect(() => model.tokenizer.decode([300])).toThrow(/token must be an integer from 0 to 299/);

  const controller = new AbortController();
  const running = model.generate([1], { signal: controller.signal });
  await running.next();
  const queued = model.logits([2]);
  await expect(model.logits([3])).rejects.toMatchObject({ code: 'BUSY' });
  controller.abort();
  await expect(collect(running)).rejects.toMatchObject({ code: 'ABORTED' });
  await queued;
  expect(model.stats()).toMatchObject({ running: 0, waiting: 0, liveBytes: 0 });
  expect(model.stats().generatedTokens).toBeLessThan(model.info.cacheLength / 2);
});

test("a store brings a prompt back in a new process, unless the engine's state format differs", async () => {
  const options = { store: new MemoryStore(), modelId: 'counts', storeTimeoutMs: 60_000 };
  const prompt = Array.from({ length: 1000 }, (_, i) => i % 256);
  const reusedBy = async (format: string) => {
    const model = await load(options, format);
    const generation = model.generate(prompt, { maxTokens: 1 });
    await collect(generation);
    await model.close();
    return generation.reuse.reused;
  };
  expect([await reusedBy('one'), await reusedBy('one'), await reusedBy('other')]).toEqual([0, 999, 0]);
});

test('an abort fails every request with its last words, and another model loads', async () => {
  const model = await load();
  const running = model.generate([1]);
  await running.next();
  const death = failed(/^the model's process was ended by SIGABRT: .{1,2000}assertion failed in a pass$/s);
  for (const { reason } of await Promise.allSettled([model.logits([ABORT]), collect(running)])) {
    expect(reason).toMatchObject(death);
  }
  await expect(model.logits([1])).rejects.toMatchObject(death);
  expect(await collect((await load()).generate([1], { maxTokens: 1 }))).toEqual([2]);
});

test('a model loads in a program that runs under node --watch', async () => {
  const host = processHost(ENGINE, { WATCH_REPORT_DEPENDENCIES: '1' });
  const model = await startModel(host, 'counts', toOptions({}));
  onTestFinished(() => model.close());
  expect(await collect(model.generate([1], { maxTokens: 1 }))).toEqual([2]);
});

test('an uncaught error fails the requests too', async () => {
  const generation = (await load()).generate([THROW]);
  await expect(collect(generation)).rejects.toMatchObject(
    failed(/exited with status 1: .*nobody catches this/s),
  );
});

describe.runIf(hasProc)('the child', () => {
  test('is gone when loading has failed', async () => {
    await expect(load({}, 'aborts')).rejects.toMatchObject(failed(/assertion failed at load$/));
    await expect(load({ maxBytes: -1 })).rejects.toThrow(RangeError);
    await expect(load({ store: new MemoryStore(), modelId: '' })).rejects.toThrow(/modelId must be/);
    expect(modelProcesses()).toEqual([]);
  });

  test('fails whatever is pending when it is killed in a pass', async () => {
    const model = await load();
    const [pid] = modelProcesses();
    const request = model.logits([HANG]);
    await hanging(pid);
    // The tokenizer does not wait for the pass.
    expect([...(await model.tokenizer.encode('a'))]).toEqual([97]);
    const pending = Promise.allSettled([request, model.flush()]);
    process.kill(pid, 'SIGKILL');
    for (const { reason } of await pending) expect(reason).toMatchObject(failed(/ended by SIGKILL$/));
    expect(await model.stopped).toMatchObject(failed(/ended by SIGKILL$/));
  });

  /** A program that has loaded a model, and goes on with `code` once it has read from stdin. */
  async function startParent(code: string) {
    const lib = (name: string) => JSON.stringify(new URL(`../../lib/model/${name}.ts`, import.meta.url));
    const script = `
      import { once } from 'node:events';
      import { startModel } from ${lib('model')};
      import { processHost } from ${lib('process-host')};
      import { toOptions } from ${lib('settings')};
      const model = await startModel(processHost(new URL(${JSON.stringify(ENGINE)})), 'counts', toOptions({}));
      console.error('loaded');
      await once(process.stdin, 'data');
      ${code}`;
    const parent = spawn(process.execPath, ['--import=tsx', '--input-type=module', '-e', script], {
      detached: true,
    });
    onTestFinished(() => void parent.kill('SIGKILL'));
    expect(String(await once(parent.stderr, 'data'))).toBe('loaded\n');
    const [child] = modelProcesses(parent.pid);
    expect(isRunning(child)).toBe(true);
    parent.stdin.end('go');
    const childEnds = () => vi.waitFor(() => expect(isRunning(child)).toBe(false), PATIENCE);
    return { parent, child, childEnds };
  }

  test('does not outlive a parent that is killed in the middle of a pass', async () => {
    const { parent, child, childEnds } = await startParent(`await model.logits([${HANG}])`);
    await hanging(child);
    parent.kill('SIGKILL');
    await childEnds();
  });

  test('keeps its parent alive only while it has work', async () => {
    const { parent, childEnds } = await startParent(
      'model.logits([1]).then(({ length }) => console.log(String(length)))',
    );
    expect(await Promise.all([text(parent.stdout), once(parent, 'exit')])).toEqual(['300\n', [0, null]]);
    await childEnds();
  });

  test('leaves Ctrl-C to its parent', async () => {
    const { parent } = await startParent(`
      const alive = setInterval(() => {}, 1000);
      const interrupted = once(process, 'SIGINT');
      process.kill(-process.pid, 'SIGINT');
      await interrupted;
      clearInterval(alive);
      console.log(String((await model.logits([1])).length));`);
    expect(await text(parent.stdout)).toBe('300\n');
  });
});
