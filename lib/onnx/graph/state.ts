// Finds the state of a hybrid model: the past* inputs that are not an attention node's keys and values.
import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import { ATTENTION } from './attention.js';
import { type Graph, intAttribute, MICROSOFT, operatorOf, refusal } from './graph.js';

export interface State {
  past: string;
  present: string;
  /** For one sequence. */
  dims: number[];
  /** The single operator that updates the state. Undefined if the recurrence is written in plain operators. */
  fused?: FusedOperator;
}

interface FusedOperator {
  node: NodeProto;
  /** Where the tokens lie in its output, and in each input that has them. */
  tokenAxis: number;
}

// Both take their past as input 3, and give their present as output 1.
const TOKEN_AXES: Partial<Record<string, (node: NodeProto) => number>> = {
  [`${MICROSOFT}.CausalConvWithState`]: (node) => (intAttribute(node, 'channels_last', 0) ? 1 : 2),
  [`${MICROSOFT}.LinearAttention`]: () => 1,
};

export function isRecurrent(node: NodeProto): boolean {
  return TOKEN_AXES[operatorOf(node)] !== undefined;
}

function fusedOperatorOf(graph: Graph, past: string, node: NodeProto): FusedOperator | undefined {
  const tokenAxis = TOKEN_AXES[operatorOf(node)]?.(node);
  if (tokenAxis === undefined || node.input[3] !== past || graph.readers(past).length > 1) return undefined;
  if (intAttribute(node, 'ndim', 1) !== 1) throw refusal(node, 'convolves over more than the tokens');
  if (intAttribute(node, 'state_window', 0) !== 0) throw refusal(node, 'keeps a window of states');
  return graph.outputs.has(node.output[1] ?? '') ? { node, tokenAxis } : undefined;
}

function readState(graph: Graph, past: string, reader: NodeProto): State {
  const named = `reads ${JSON.stringify(past)}`;
  const fused = fusedOperatorOf(graph, past, reader);
  const [, ...sizes] = graph.shape(past) ?? [];
  if (sizes.length === 0 || !sizes.every((size) => size !== undefined)) {
    throw refusal(reader, `${named}, which has no fixed size; only ${ATTENTION} may keep a past that grows`);
  }
  const type = graph.elementType(past);
  if (type !== DataType.FLOAT && type !== DataType.FLOAT16) {
    throw refusal(reader, `${named}, which is neither f32 nor f16`);
  }
  const present = fused?.node.output[1] ?? past.replace(/^past(_key_values)?/, 'present');
  if (!graph.outputs.has(present)) {
    throw refusal(reader, `${named}, but the graph has no output ${JSON.stringify(present)}`);
  }
  return { past, present, dims: [1, ...sizes], fused };
}

export function findStates(graph: Graph): State[] {
  return [...graph.inputs].flatMap((name) => {
    const readers = graph.readers(name);
    const isKv = readers.some((reader) => operatorOf(reader) === ATTENTION);
    return name.startsWith('past') && readers[0] && !isKv ? [readState(graph, name, readers[0])] : [];
  });
}
