// A model that dies is loaded again, and a server whose model keeps failing gives up.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { PagewiseError } from '../../lib/errors.js';
import { ModelSource } from '../../lib/server/model-source.js';
import { writeScriptedGguf } from '../chat/support/scripted-gguf.js';
import { test as ggufTest } from '../gguf/support/engine.js';
import { temporaryFolder } from '../support/folders.js';
import { startForTest } from './support/process.js';

ggufTest('a file that is overwritten gives no mixed reply, and is then served', async () => {
  const path = await writeScriptedGguf(join(temporaryFolder(), 'model.gguf'), {
    replies: [{ say: 'The old one.' }],
  });
  const { client, log } = await startForTest(['--model', path]);
  const say = () =>
    client.responses.create({ input: 'Hi' }).then(
      ({ output_text }) => output_text,
      ({ status }) => status,
    );
  expect(await say()).toBe('The old one.');
  await writeScriptedGguf(path, { replies: [{ say: 'The new one.' }] });
  expect([await say(), await say()]).toEqual([503, 'The new one.']);
  expect(log.map(({ msg }) => msg)).toContainEqual(
    expect.stringMatching(/was changed under the running model; loading the model again/),
  );
});

/** Each load gives a model that dies at once, or fails, as the next of these says. */
async function superviseWith(loads: ('dies' | 'fails' | 'closes')[], healthyMs: number) {
  const waits: number[] = [];
  const open = async () => {
    const fate = loads.shift();
    if (fate === 'fails') throw new Error('cut short');
    const stopped = Promise.resolve(new PagewiseError(fate === 'dies' ? 'MODEL_FAILED' : 'CLOSED', 'gone'));
    return { model: { stopped } } as never;
  };
  const log = { info() {}, error: ({ retryMs }) => waits.push(retryMs) } as never;
  const source = await ModelSource.of(open);
  const end = await source.supervise(log, { delaysMs: [1, 2, 3], healthyMs }).catch(String);
  return { waits, end, isUp: source.isUp };
}

test('the waits grow until they run out, and start afresh after a model has run well', async () => {
  expect(await superviseWith(['dies', 'dies', 'fails', 'fails'], Infinity)).toEqual({
    waits: [1, 2, 3],
    end: 'PagewiseError: the model keeps failing: cut short',
    isUp: false,
  });
  expect(await superviseWith(['dies', 'fails', 'dies', 'dies', 'dies', 'closes'], 0)).toMatchObject({
    waits: [1, 2, 1, 1, 1],
    end: undefined,
  });
});
