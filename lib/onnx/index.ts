import { type Model, startModel } from '../model/model.js';
import { type ModelOptions, toOptions, toPath } from '../model/settings.js';
import { startWorker } from './thread.js';

export type * from '../model/index.js';

/**
 * Loads an ONNX decoder from a file, or from a folder with a model.onnx. A graph that it does not understand
 * is refused with `UNSUPPORTED`, naming the node.
 */
export async function loadModel(path: string | URL, options: ModelOptions = {}): Promise<Model> {
  const [checked, file] = [toOptions(options), toPath(path)];
  return startModel(startWorker(), file, checked);
}
