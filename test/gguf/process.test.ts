// test/model/process.test.ts has the boundary's other cases, on a scripted engine.
import { describe, expect, onTestFinished } from 'vitest';
import { loadModel } from '../../lib/gguf/index.js';
import { hasProc, modelProcesses, readProc } from '../support/processes.js';
import { test } from './support/engine.js';
import { fixture } from './support/fixtures.js';

const { path, ids, expectLogits } = fixture('llama');

async function load() {
  const model = await loadModel(path, { threads: 1 });
  onTestFinished(() => model.close());
  return model;
}

describe.runIf(hasProc)("llama.cpp's process", () => {
  test('is the only one that loads it, and its death fails only its own model', async () => {
    const doomed = await load();
    const [pid] = modelProcesses();
    const other = await load();
    expect([pid, process.pid].map((id) => readProc(id, 'maps').includes('libggml'))).toEqual([true, false]);

    // Stopped, it cannot answer before it dies.
    process.kill(pid, 'SIGSTOP');
    const pending = doomed.logits(ids);
    setImmediate(() => process.kill(pid, 'SIGKILL'));
    await expect(pending).rejects.toMatchObject({ code: 'MODEL_FAILED' });
    expectLogits(150, await other.logits(ids));
    await other.close();
    expect(modelProcesses()).toEqual([]);
  });
});
