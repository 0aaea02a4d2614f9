// Reads com.microsoft.GroupQueryAttention nodes.
import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import { type AttentionLayer, estimateBytes, type Rope } from '../../index.js';
import type { ModelFile } from './file.js';
import {
  attribute,
  type Graph,
  intAttribute,
  ints,
  MICROSOFT,
  makeConstant,
  makeNode,
  operatorOf,
  refusal,
  refuseOtherAttributes,
} from './graph.js';
import { checkLengths } from './lengths.js';
import { OWN_POSITIONS, POSITIONS } from './names.js';
import { ropeOf, tableSize } from './rope.js';

export const ATTENTION = `${MICROSOFT}.GroupQueryAttention`;

const INPUT = { pastKey: 3, pastValue: 4, cos: 7, sin: 8, positions: 9, bias: 10, sinks: 11 } as const;
const UNSUPPORTED_INPUTS: Record<number, string> = {
  [INPUT.bias]: 'attention_bias',
  12: 'k_scale',
  13: 'v_scale',
  14: 'q_norm_weight',
  15: 'k_norm_weight',
  16: 'query_seqlens',
};
const ATTRIBUTES = [
  'num_heads',
  'kv_num_heads',
  'scale',
  'softcap',
  'local_window_size',
  'smooth_softmax',
  'do_rotary',
  'rotary_interleaved',
  'causal',
  // These two shape only outputs that are dropped.
  'sliding_window_cache',
  'qk_output',
];

interface Attention {
  layer: AttentionLayer;
  /** Does in ONNX Runtime what the node did before attending: unpacking and rotating. */
  prelude: NodeProto[];
  /** The values that hold q, k and v after the prelude. */
  qkv: [string, string, string];
  /** The element type of those, and of the node's output. */
  type: number;
}

function checkWiring(file: ModelFile, node: NodeProto): void {
  const { graph } = file;
  for (const [index, name] of node.input.entries()) {
    if (name && (index === INPUT.bias || index > INPUT.sinks)) {
      throw refusal(node, `has the input ${UNSUPPORTED_INPUTS[index] ?? index}, which is not supported`);
    }
  }
  refuseOtherAttributes(node, ATTRIBUTES);
  if (intAttribute(node, 'causal', 1) !== 1) throw refusal(node, 'is not causal');
  if (!node.input[1] !== !node.input[2]) throw refusal(node, 'has only one of key and value');
  for (const past of [node.input[INPUT.pastKey] ?? '', node.input[INPUT.pastValue] ?? '']) {
    if (!graph.inputs.has(past)) throw refusal(node, 'must read its past keys and values from graph inputs');
    const other = graph.readers(past).find((reader) => reader !== node && operatorOf(reader) === ATTENTION);
    if (other) throw refusal(other, 'reads the past of another attention node');
  }
  const positions = node.input[INPUT.positions];
  if (positions && positions !== POSITIONS) throw refusal(node, `has positions other than ${POSITIONS}`);
  checkLengths(file, node);
}

function headSize(graph: Graph, node: NodeProto, queryHeads: number, kvHeads: number): number {
  const headsInQuery = node.input[1] ? queryHeads : queryHeads + 2 * kvHeads;
  const size = [
    graph.shape(node.input[INPUT.pastKey])?.[3],
    (graph.shape(node.output[0])?.[2] ?? 0) / queryHeads,
    (graph.shape(node.input[0])?.[2] ?? 0) / headsInQuery,
  ].find(Boolean);
  if (!size) throw refusal(node, 'has no declared head size; run shape inference on the file');
  return size;
}

function sinksOf(file: ModelFile, node: NodeProto, queryHeads: number): Float32Array | undefined {
  if (node.input[INPUT.sinks]) return Float32Array.from(file.values(node, INPUT.sinks));
  // A smooth softmax adds 1 to the denominator, as a sink of 0 does.
  return intAttribute(node, 'smooth_softmax', 0) === 1 ? new Float32Array(queryHeads) : undefined;
}

/** The rotation that a node directly before the attention gives the keys. */
function separateRope(file: ModelFile, attention: NodeProto): Rope | undefined {
  const node = file.graph.producer(attention.input[1]);
  if (!node || operatorOf(node) !== `${MICROSOFT}.RotaryEmbedding`) return undefined;
  if (node.input[1] !== POSITIONS || !file.graph.constant(node.input[2])) return undefined;
  const rope = ropeOf(file, node, 2, intAttribute(node, 'interleaved', 0));
  const columns = intAttribute(node, 'rotary_embedding_dim', 0);
  return columns === 0 || columns === 2 * (rope?.invFreq.length ?? 0) ? rope : undefined;
}

function layerOf(file: ModelFile, node: NodeProto): AttentionLayer {
  const queryHeads = intAttribute(node, 'num_heads', 0);
  const kvHeads = intAttribute(node, 'kv_num_heads', 0);
  const window = intAttribute(node, 'local_window_size', -1);
  const layer: AttentionLayer = {
    queryHeads,
    kvHeads,
    keyDim: headSize(file.graph, node, queryHeads, kvHeads),
    // For both, 0 means the default.
    scale: attribute(node, 'scale')?.f || undefined,
    softcap: attribute(node, 'softcap')?.f || undefined,
    window: window < 0 ? undefined : window,
    sinks: sinksOf(file, node, queryHeads),
    rope: intAttribute(node, 'do_rotary', 0)
      ? ropeOf(file, node, INPUT.cos, intAttribute(node, 'rotary_interleaved', 0))
      : separateRope(file, node),
  };
  try {
    estimateBytes({ layers: [layer] }, 1);
  } catch (error) {
    throw refusal(node, `is not a layer that the cache can hold: ${(error as Error).message}`);
  }
  return layer;
}

export function readAttention(file: ModelFile, node: NodeProto): Attention {
  checkWiring(file, node);
  const type = file.graph.elementType(node.input[INPUT.pastKey] ?? '');
  if (type !== DataType.FLOAT && type !== DataType.FLOAT16) throw refusal(node, 'must work in f32 or f16');
  const layer = layerOf(file, node);
  const own = (name: string) => `${node.output[0]}/pagewise/${name}`;
  const prelude: NodeProto[] = [];

  let [q = '', k = '', v = ''] = node.input;
  if (!k) {
    const sizes = [layer.queryHeads, layer.kvHeads, layer.kvHeads].map((heads) =>
      BigInt(heads * layer.keyDim),
    );
    const packed = q;
    [q, k, v] = [own('q'), own('k'), own('v')];
    prelude.push(
      makeConstant(own('sizes'), { dataType: DataType.INT64, dims: [3n], int64Data: sizes }),
      makeNode('Split', [packed, own('sizes')], [q, k, v], ints({ axis: -1 })),
    );
  }

  const rotate = (input: string, heads: number, output: string): string => {
    const settings = {
      num_heads: heads,
      rotary_embedding_dim: 2 * tableSize(file, node, INPUT.cos).pairs,
      interleaved: intAttribute(node, 'rotary_interleaved', 0),
    };
    const inputs = [input, OWN_POSITIONS, ...node.input.slice(INPUT.cos, INPUT.sin + 1)];
    prelude.push({ ...makeNode('RotaryEmbedding', inputs, [output], ints(settings)), domain: MICROSOFT });
    return output;
  };
  if (intAttribute(node, 'do_rotary', 0)) {
    q = rotate(q, layer.queryHeads, own('rotated_q'));
    k = rotate(k, layer.kvHeads, own('rotated_k'));
  }
  return { layer, prelude, qkv: [q, k, v], type };
}
