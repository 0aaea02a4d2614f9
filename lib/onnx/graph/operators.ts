// Says which operators may run on several sequences' tokens, packed as if they were one sequence.
import type { NodeProto } from 'onnx-buf';
import type { ModelFile } from './file.js';
import { attribute, intAttribute, MICROSOFT, operatorOf, refusal } from './graph.js';

const words = (text: string) => text.trim().split(/\s+/);
const contribOps = (text: string) => words(text).map((name) => `${MICROSOFT}.${name}`);

const PER_TOKEN = new Set([
  ...words(`
    Abs Add And Cast CastLike Ceil Clip Constant ConstantOfShape Cos DequantizeLinear Div Equal Erf Exp Expand
    Flatten Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Min Mod Mul Neg Not Or Pow QuantizeLinear Range Reciprocal Relu Reshape RotaryEmbedding
    Round Shape Sigmoid Sign Sin Softplus Sqrt Squeeze Sub Sum Swish Tanh Tile Transpose Unsqueeze Where`),
  ...contribOps(`
    BiasGelu FastGelu GatedAdd GatedRMSNorm GatherBlockQuantized Gelu LinearAttentionGate MatMulBnb4 MatMulNBits
    MoE MRotaryEmbedding QMoE QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization`),
]);

const PRODUCTS = new Set(['MatMul', 'MatMulInteger', ...contribOps('FusedMatMul MatMulIntegerToFloat')]);

/** One scale serves a whole tensor, so each sequence would change the others' results. */
const SHARE_A_SCALE = new Set(['DynamicQuantizeLinear', ...contribOps('DynamicQuantizeMatMul')]);

/** These look across tokens, and are right only where the graph's own state supplies the earlier ones. */
const NEED_STATE = new Set(['Conv', 'CumSum', 'Pad']);

/** The axes that an operator works along. `undefined` is all of them. */
type Axes = (node: NodeProto, file: ModelFile) => number[] | undefined;

function along(fallback: number): Axes {
  return (node) => [intAttribute(node, 'axis', fallback)];
}

function listed(input: number): Axes {
  return (node, file) =>
    node.input[input] ? file.values(node, input) : attribute(node, 'axes')?.ints.map(Number);
}

function table(names: string, axes: Axes): [string, Axes][] {
  return words(names).map((name) => [name, axes]);
}

const ALONG_AXES = new Map([
  ...table('LayerNormalization RMSNormalization SimplifiedLayerNormalization', along(-1)),
  ...table('LogSoftmax LpNormalization Softmax TopK', along(-1)),
  ...table('Concat Gather GatherElements ScatterElements Split', along(0)),
  ...table('ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare', listed(1)),
  ...table('Slice', listed(3)),
]);

export function sharesScale(node: NodeProto): boolean {
  return SHARE_A_SCALE.has(operatorOf(node));
}

function crossesTokens(file: ModelFile, node: NodeProto, data: string, axesOf: Axes): boolean {
  const axes = axesOf(node, file);
  const shape = file.graph.shape(data);
  // With no declared shape, take the tensor to be [batch, tokens, ...].
  return !axes?.length || axes.some((axis) => (shape ? !shape.at(axis) : axis !== -1 && axis < 2));
}

export function checkKnown(node: NodeProto): void {
  const operator = operatorOf(node);
  if ([PER_TOKEN, PRODUCTS, SHARE_A_SCALE, NEED_STATE, ALONG_AXES].some((known) => known.has(operator)))
    return;
  throw refusal(node, 'is not an operator known to treat each token by itself');
}

/** `hasTokens` tells the values that have an entry per token from constants and shapes. */
export function checkPerToken(file: ModelFile, node: NodeProto, hasTokens: (name: string) => boolean): void {
  const operator = operatorOf(node);
  const axesOf = ALONG_AXES.get(operator);
  const [data = '', second = ''] = node.input;
  if (
    (axesOf && hasTokens(data) && crossesTokens(file, node, data, axesOf)) ||
    (PRODUCTS.has(operator) && hasTokens(second)) ||
    (NEED_STATE.has(operator) && hasTokens(data))
  ) {
    throw refusal(node, 'works across tokens, outside an attention or recurrent node');
  }
}
