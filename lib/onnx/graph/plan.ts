// Cuts a decoder at its attention and recurrent nodes.
import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import * as check from '../../checks.js';
import type { Layer } from '../../index.js';
import { ATTENTION, readAttention } from './attention.js';
import { Cutter, type Segment } from './cutter.js';
import type { ModelFile } from './file.js';
import { type Graph, operatorOf, refusal } from './graph.js';
import { findHead } from './head.js';
import { LOGITS, OWN_POSITIONS, POSITIONS, TOKENS } from './names.js';
import { sharesScale } from './operators.js';
import { findStates, isRecurrent, type State } from './state.js';

const OLDEST_OPSET = 13;

export interface StateSlot extends Omit<State, 'carrier'> {
  layer: number;
}

export type Stage =
  | { kind: 'dense'; segment: number }
  | { kind: 'attention'; layer: number; qkv: [string, string, string]; output: string }
  | { kind: 'recurrent'; segment: number; state: StateSlot; tokenAxis: number; output: string };

export interface Plan {
  layers: Layer[];
  segments: Segment[];
  typeOf(name: string): number;
  stages: Stage[];
  /** `segment` turns some rows of `hidden` into logits. */
  head: { segment: number; hidden: string };
  /** The states of recurrences that are spelled out in dense segments. */
  denseStates: StateSlot[];
  /** Why sequences must run one at a time, if they must. */
  unpackedBecause: string | undefined;
  /** The axes of `position_ids` before the tokens. */
  positionDims: number[];
  vocabSize: number;
  contextLength: number;
}

function checkDecoder({ graph, proto }: ModelFile): void {
  const attends = (node: NodeProto) => operatorOf(node) === ATTENTION;
  const other = graph.nodes.find(
    (node) => node.opType.endsWith('Attention') && !attends(node) && !isRecurrent(node),
  );
  if (other) throw refusal(other, `is attention, but only ${ATTENTION} is supported`);
  const opset = proto.opsetImport.find(({ domain }) => domain === '' || domain === 'ai.onnx')?.version ?? 0;
  if (opset < OLDEST_OPSET) throw refusal('the graph', `has opset ${opset}; ${OLDEST_OPSET} is the oldest`);
  if (!graph.inputs.has(TOKENS)) {
    throw refusal('the graph', `has no input named ${TOKENS}; export it with its embedding table`);
  }
  if (!graph.nodes.some(attends)) {
    const softmax = graph.nodes.find((node) => node.opType === 'Softmax');
    if (softmax) throw refusal(softmax, `spells attention out, but only ${ATTENTION} is supported`);
    throw refusal('the graph', `has no ${ATTENTION} node`);
  }
}

/** The fewest rows of any constant table that `source` alone looks up. */
function fewestRows(graph: Graph, segments: readonly Segment[], source: string): number {
  const looksUp = (name: string | undefined) =>
    graph.sources(name).size === 1 && graph.sources(name).has(source);
  const tableOf = (node: NodeProto): string | undefined => {
    if (node.opType.startsWith('Gather')) return looksUp(node.input[1]) ? node.input[0] : undefined;
    if (source !== POSITIONS || !node.opType.endsWith('RotaryEmbedding')) return undefined;
    // The standard operator takes its tables first, and ONNX Runtime's own its positions.
    return node.input[operatorOf(node) === 'RotaryEmbedding' ? 1 : 2];
  };
  return segments
    .flatMap(({ nodes }) => nodes)
    .reduce((rows, node) => Math.min(rows, Number(graph.constant(tableOf(node))?.dims[0] ?? rows)), Infinity);
}

function supplyIndices(graph: Graph, cutter: Cutter): void {
  cutter.supply(OWN_POSITIONS, DataType.INT64);
  for (const name of [TOKENS, POSITIONS].filter((input) => graph.inputs.has(input))) {
    const type = graph.elementType(name);
    if (type !== DataType.INT64 && type !== DataType.INT32) throw refusal(name, 'is not int64 or int32');
    cutter.supply(name, type);
  }
}

// Multimodal rotary embeddings take a position per dimension of a video. For text they are all the same.
function positionDims(graph: Graph): number[] {
  const shape = graph.shape(POSITIONS) ?? [];
  return shape.length === 3 ? [shape[0] ?? 1, 1] : [1];
}

export function planModel(file: ModelFile): Plan {
  checkDecoder(file);
  const { graph } = file;
  const states = findStates(graph);
  const spelledOut = states.filter(({ carrier }) => !carrier);
  const cutter = new Cutter(file, spelledOut.length > 0);
  const layers: Layer[] = [];
  const stages: Stage[] = [];

  const cutDense = (wanted: readonly string[]): void => {
    const segment = cutter.cut(wanted);
    if (segment !== undefined) stages.push({ kind: 'dense', segment });
  };
  const addState = ({ past, present, dims }: State): StateSlot => {
    cutter.supply(past, cutter.typeOf(past));
    const stateBytes = dims.reduce((size, dim) => size * dim, Float32Array.BYTES_PER_ELEMENT);
    return { past, present, dims, layer: layers.push({ stateBytes }) - 1 };
  };

  supplyIndices(graph, cutter);
  const denseStates = spelledOut.map(addState);
  for (const node of graph.nodes) {
    const [output = ''] = node.output;
    if (operatorOf(node) === ATTENTION) {
      const { layer, prelude, qkv, type } = readAttention(file, node);
      cutter.addNodes(prelude, type);
      cutDense(qkv);
      cutter.supply(output, type);
      stages.push({ kind: 'attention', layer: layers.push(layer) - 1, qkv, output });
    } else if (isRecurrent(node)) {
      const found = states.find(({ carrier }) => carrier?.node === node);
      if (!found?.carrier) throw refusal(node, 'must have a past input and a present output of its own');
      cutDense(node.input.filter((name) => name !== found.past && graph.sources(name).size > 0));
      const state = addState(found);
      const segment = cutter.cut([output, state.present], node);
      if (segment === undefined) throw refusal(node, 'has no output');
      stages.push({ kind: 'recurrent', segment, state, tokenAxis: found.carrier.tokenAxis, output });
    }
  }

  const { hidden, input } = findHead(file);
  cutDense([hidden, ...denseStates.map(({ present }) => present)]);
  if (input !== hidden) cutter.supply(input, cutter.typeOf(hidden));
  const segment = cutter.cut([LOGITS]);
  if (segment === undefined || String(cutter.segments[segment]?.inputs) !== input) {
    throw refusal(graph.producer(LOGITS) ?? LOGITS, 'depends on more than the last hidden state');
  }

  const { segments } = cutter;
  const vocabSize = Math.min(fewestRows(graph, segments, TOKENS), graph.shape(LOGITS)?.at(-1) ?? Infinity);
  if (vocabSize === Infinity) throw refusal(LOGITS, 'has no declared size; run shape inference on the file');
  const scaled = segments.flatMap(({ nodes }) => nodes).find(sharesScale);
  return {
    layers,
    segments,
    typeOf: (name) => cutter.typeOf(name),
    stages,
    head: { segment, hidden },
    denseStates,
    unpackedBecause: spelledOut[0]
      ? `the graph spells out the recurrence of ${spelledOut[0].past}`
      : scaled && `${scaled.opType} would share one scale between them`,
    positionDims: positionDims(graph),
    vocabSize,
    contextLength: Math.min(fewestRows(graph, segments, POSITIONS), check.MAX_TOKENS),
  };
}
