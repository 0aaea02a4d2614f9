// Type-checked in a project that has installed pagewise, once as an ES module and once as CommonJS.
import { KvCache, type Layer, type Sequence } from 'pagewise';
import { loadModel as loadGguf, type Model } from 'pagewise/gguf';
import { loadModel } from 'pagewise/onnx';
import { DiskStore } from 'pagewise/store';

const layers: Layer[] = [{ queryHeads: 1, kvHeads: 1, keyDim: 8 }, { stateBytes: 4 }];
const cache = new KvCache({ layers, store: new DiskStore('folder', { maxBytes: 1 }), modelId: 'model' });
export const sequence: Sequence = cache.open([1]);
export const bytes: number = cache.stats().liveBytes;
export const logits: Promise<Float32Array> = loadModel('path').then((model) => model.logits([1]));
export const models: Promise<Model>[] = [loadModel('path'), loadGguf('owner/name')];

// @ts-expect-error: the types are not `any`
cache.stats().missing;
