// Type-checked in a project that has installed pagewise, as an ES module, as CommonJS, and as for a bundler.
import { fastify } from 'fastify';
import { KvCache, type Layer, type Sequence } from 'pagewise';
import { openChat } from 'pagewise/chat';
import { loadModel as loadGguf, type Model } from 'pagewise/gguf';
import { loadModel } from 'pagewise/onnx';
import { routes } from 'pagewise/server';
import { DiskStore } from 'pagewise/store';

const layers: Layer[] = [{ queryHeads: 1, kvHeads: 1, keyDim: 8 }, { stateBytes: 4 }];
const cache = new KvCache({ layers, store: new DiskStore('folder', { maxBytes: 1 }), modelId: 'model' });
export const sequence: Sequence = cache.open([1]);
export const bytes: number = cache.stats().liveBytes;
export const logits: Promise<Float32Array> = loadModel('path').then((model) => model.logits([1]));
export const models: Promise<Model>[] = [loadModel('path'), loadGguf('owner/name')];

export async function serve(model: Model): Promise<void> {
  const chat = await openChat(model);
  await fastify().register(routes, { prefix: '/llm', chat, scope: (request) => request.ip });
  // @ts-expect-error: there is no default scope
  await fastify().register(routes, { chat });
}

// @ts-expect-error: the types are not `any`
cache.stats().missing;
