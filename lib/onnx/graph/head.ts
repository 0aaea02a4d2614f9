// Finds the vocabulary projection, so that it can run on only the tokens whose logits are wanted.
import type { NodeProto } from 'onnx-buf';
import type { ModelFile } from './file.js';
import { type Graph, intAttribute, MICROSOFT, operatorOf, refusal } from './graph.js';
import { LOGITS, TOKENS } from './names.js';

const PROJECTIONS = ['MatMul', 'MatMulInteger', `${MICROSOFT}.MatMulNBits`, `${MICROSOFT}.MatMulBnb4`];
const AFTER_PROJECTION = ['Add', 'Cast', 'Div', 'Identity', 'Mul', 'Tanh', 'Where'];

interface Head {
  /** What the head reads. */
  input: string;
  /** The hidden states of all tokens. It is `input`, unless the graph picks the last tokens by itself. */
  hidden: string;
}

function findProjection(graph: Graph): NodeProto {
  let node = graph.producer(LOGITS);
  if (!node) throw refusal('the graph', `has no output named ${LOGITS}`);
  while (!PROJECTIONS.includes(operatorOf(node))) {
    const before = graph.producer(node.input.find((name) => graph.sources(name).has(TOKENS)));
    if (!before || !AFTER_PROJECTION.includes(operatorOf(node))) {
      throw refusal(node, `lies on the way to ${LOGITS}, where a projection onto the vocabulary should be`);
    }
    node = before;
  }
  return node;
}

/** The value whose last tokens `name` holds: exporters use a Slice, or a Gather and an Unsqueeze. */
function beforePicking(file: ModelFile, name: string): string | undefined {
  const { graph } = file;
  const node = graph.producer(name);
  const holds = (reader: NodeProto, input: number, value: number) =>
    graph.constant(reader.input[input]) !== undefined && String(file.values(reader, input)) === String(value);
  if (node?.opType === 'Slice' && holds(node, 3, 1) && (!node.input[4] || holds(node, 4, 1))) {
    const toEnd = graph.constant(node.input[2]) && Number(file.values(node, 2)[0]) >= 2 ** 31 - 1;
    return toEnd ? node.input[0] : undefined;
  }
  if (node?.opType !== 'Unsqueeze' || !holds(node, 1, 1)) return undefined;
  const gather = graph.producer(node.input[0]);
  if (gather?.opType !== 'Gather') return undefined;
  return intAttribute(gather, 'axis', 0) === 1 && holds(gather, 1, -1) ? gather.input[0] : undefined;
}

export function findHead(file: ModelFile): Head {
  let input = findProjection(file.graph).input[0] ?? '';
  const quantiser = file.graph.producer(input);
  if (quantiser?.opType === 'DynamicQuantizeLinear') input = quantiser.input[0] ?? '';
  return { input, hidden: beforePicking(file, input) ?? input };
}
