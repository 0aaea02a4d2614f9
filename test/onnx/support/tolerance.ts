import { TensorProto_DataType as DataType } from 'onnx-buf';
import { ModelFile } from '../../../lib/onnx/graph/file.js';
import { intAttribute } from '../../../lib/onnx/graph/graph.js';
import { edited } from './editor.js';

/** Whether the graph rounds the inputs of its products to 8 bits. */
export function roundsActivations(path: string) {
  return new ModelFile(path).graph.nodes.some((node) => intAttribute(node, 'accuracy_level', 0) === 4);
}

/**
 * The relative error allowed between two orders of computing a graph's logits, with keys and values in f32.
 * An f16 graph rounds every value to 11 bits. Rounding to 8 bits now and then turns the last bit of an f32 into
 * 1/127 of a block's largest value: the uncut gptoss graph differs from itself by 5e-3 when it is fed token by
 * token. Such graphs are therefore tested without that rounding too.
 */
export function toleranceFor(path: string) {
  if (roundsActivations(path)) return 2e-2;
  return new ModelFile(path).graph.elementType('logits') === DataType.FLOAT16 ? 5e-3 : 2e-5;
}

/**
 * The graph, in a form that no such rounding can send another way. Between two experts that nearly tie, it decides
 * which one a router takes, and the logits then differ by 0.3. So where activations are rounded, every expert is
 * weighed. The choice itself is tested without the rounding.
 */
export function withoutCloseCalls(path: string) {
  if (!roundsActivations(path)) return path;
  return edited(path, (editor) => {
    for (const node of editor.all('QMoE')) {
      const weights = editor.graph.initializer.find(({ name }) => name === node.input[2]);
      editor.set(node, 'k', Number(weights.dims[0]));
    }
  });
}
