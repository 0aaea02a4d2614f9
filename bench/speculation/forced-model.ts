// The real scheduler, sampler and engine, made to write given tokens. Only decoding passes run the model: a prompt's
// keys and values are made up, which leaves a pass's time as it is.
import { loadEngine } from '../../lib/gguf/engine.js';
import { KvCache, type Layer } from '../../lib/index.js';
import { estimator } from '../../lib/model/cache-size.js';
import { defaultKvType } from '../../lib/model/default-type.js';
import type { Engine, ForwardRow } from '../../lib/model/engine.js';
import { Grammars } from '../../lib/model/grammar.js';
import type { Event } from '../../lib/model/protocol.js';
import { toGenerateRequest } from '../../lib/model/requests.js';
import { Scheduler } from '../../lib/model/scheduler.js';

const CERTAIN = 1e4;
const SETTINGS = { chunkTokens: 256, maxSequences: 16 };
const SAMPLING = { temperature: 0.8, topK: 40, topP: 0.95, minP: 0.05 };

function makeUp(cache: KvCache, layers: readonly Layer[], { sequence, tokens }: ForwardRow): void {
  using step = cache.begin([{ sequence, tokens }]);
  for (const [index, layer] of layers.entries()) {
    if ('stateBytes' in layer) {
      step.state(index, 0).next.fill(0);
    } else {
      const values = new Float32Array(tokens.length * layer.kvHeads * layer.keyDim).map(
        (_, i) => (i % 7) / 7 - 0.4,
      );
      step.store(index, { k: values, v: values });
    }
  }
  step.commit();
}

export async function openForced(path: string, threads: number) {
  const types = { keyType: defaultKvType(), valueType: defaultKvType() };
  let layers: readonly Layer[] = [];
  const makeCache = (needs: { layers: readonly Layer[] }) => {
    layers = needs.layers;
    return new KvCache({ ...types, layers, maxBytes: 2 ** 31 });
  };
  const engine = await loadEngine({ ...SETTINGS, path, threads, cache: types }, makeCache, async () => {});
  let wanted = { tokens: [] as number[], promptLength: 0 };

  const run: Engine['run'] = async ([only], abandoned) => {
    const row = only as ForwardRow;
    const end = row.sequence.length + row.tokens.length;
    const force = (logits: Float32Array, length: number) =>
      logits.fill(CERTAIN, wanted.tokens[length], (wanted.tokens[length] as number) + 1);
    if (end <= wanted.promptLength) {
      makeUp(engine.cache, layers, row);
      return new Map(row.wantsLogits ? [[row, force(new Float32Array(engine.vocabSize), end)]] : []);
    }
    const { draft } = row;
    if (!draft) {
      const logits = await engine.run([row], abandoned);
      for (const own of logits.values()) force(own, end);
      return logits;
    }
    const verify = (all: Float32Array[]) =>
      draft.verify(all.map((logits, i) => force(logits, end - draft.length + i)));
    return engine.run([{ ...row, draft: { ...draft, verify } }], abandoned);
  };

  let listen = (_: Event): void => {};
  const limits = {
    ...SETTINGS,
    hasState: layers.some((layer) => 'stateBytes' in layer),
    bytesFor: estimator({ ...types, layers }),
  };
  const scheduler = new Scheduler({ ...engine, run }, new Grammars(undefined), limits, ({ events }) =>
    events.forEach(listen),
  );
  const info = { vocabSize: engine.vocabSize, contextLength: 2 ** 24, cacheLength: 2 ** 24 };

  return {
    vocabSize: engine.vocabSize,

    /** Writes `reply`, and gives the seconds and the passes that followed its first token. */
    async write(prompt: number[], reply: number[], speculate: boolean) {
      wanted = { tokens: [...prompt, ...reply], promptLength: prompt.length };
      const { signal: _, ...request } = toGenerateRequest(
        prompt,
        { ...SAMPLING, maxTokens: reply.length, speculate },
        info,
      );
      const now = () => ({ seconds: performance.now() / 1000, passes: scheduler.stats().steps });
      const tokens: number[] = [];
      let first = now();
      await new Promise((resolve) => {
        listen = (event) => {
          if (event.kind === 'token' && tokens.push(event.token) === 1) first = now();
          if (event.kind === 'ended') resolve(undefined);
        };
        scheduler.submit({ ...request, id: 0, group: 0 });
      });
      const last = now();
      if (`${tokens}` !== `${reply}`) throw new Error('the model did not write the reply');
      return { seconds: last.seconds - first.seconds, passes: last.passes - first.passes };
    },

    async [Symbol.asyncDispose]() {
      await scheduler.drain();
      engine.cache.close();
      await engine.close();
    },
  };
}
