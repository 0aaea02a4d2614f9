import type { NodeProto } from 'onnx-buf';
import type { ModelFile } from './file.js';
import { operatorOf, refusal } from './graph.js';
import { MASK } from './names.js';

// For a batch of one these leave a single number as it is.
const KEEP_VALUE = ['Cast', 'Identity', 'ReduceMax', 'Reshape', 'Squeeze', 'Unsqueeze'];

/** The n for which the node's input is the mask's length plus n. */
function offsetFromLength(file: ModelFile, reader: NodeProto, input: number): number {
  const node = file.graph.producer(reader.input[input]);
  if (!node) throw refusal(reader, `must have a length computed from ${MASK} as input ${input}`);
  const operator = operatorOf(node);
  const operand = () => file.values(node, 1)[0] ?? Number.NaN;
  if (KEEP_VALUE.includes(operator)) return offsetFromLength(file, node, 0);
  if (operator === 'Add') return offsetFromLength(file, node, 0) + operand();
  if (operator === 'Sub') return offsetFromLength(file, node, 0) - operand();

  const before = file.graph.producer(node.input[0]);
  const readsMask = (through: string) => before?.opType === through && before.input[0] === MASK;
  const sumsMask = operator === 'ReduceSum' && (node.input[0] === MASK || readsMask('Cast'));
  const measuresMask = operator === 'Gather' && readsMask('Shape') && before?.attribute.length === 0;
  if ((sumsMask || measuresMask) && Math.abs(operand()) === 1) return 0;
  throw refusal(node, `computes a sequence length, but not as the length of ${MASK}`);
}

/**
 * pagewise drops the node's length inputs and uses the cache's lengths, which is right only if those inputs are
 * the plain length of the mask.
 */
export function checkLengths(file: ModelFile, attention: NodeProto): void {
  if (offsetFromLength(file, attention, 5) !== -1 || offsetFromLength(file, attention, 6) !== 0) {
    throw refusal(attention, `does not attend over exactly the length of ${MASK}`);
  }
}
