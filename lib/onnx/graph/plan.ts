// Partitions a decoder at its attention and recurrent nodes.
import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import * as check from '../../checks.js';
import type { Layer } from '../../index.js';
import { ATTENTION, readAttention } from './attention.js';
import type { ModelFile } from './file.js';
import { type Graph, operatorOf, refusal } from './graph.js';
import { findHead } from './head.js';
import { LOGITS, OWN_POSITIONS, POSITIONS, TOKENS } from './names.js';
import { sharesScale } from './operators.js';
import { Partitioner, type Subgraph } from './partitioner.js';
import { findStates, isRecurrent, type State } from './state.js';

const OLDEST_OPSET = 13;

export interface StateSlot extends Omit<State, 'fused'> {
  layer: number;
}

export type Stage =
  | { kind: 'dense'; subgraph: number }
  | { kind: 'attention'; layer: number; qkv: [string, string, string]; output: string }
  | { kind: 'recurrent'; subgraph: number; state: StateSlot; tokenAxis: number; output: string };

export interface Plan {
  layers: Layer[];
  subgraphs: Subgraph[];
  typeOf(name: string): number;
  stages: Stage[];
  /** The LM head: `subgraph` turns some rows of `hidden` into logits. */
  head: { subgraph: number; hidden: string };
  /** The states of recurrences that are written in plain operators, and so run inside dense subgraphs. */
  unfusedStates: StateSlot[];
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

/**
 * The fewest rows of any constant table that is indexed by `source` alone. That bounds the token ids or
 * positions.
 */
function fewestRows(graph: Graph, subgraphs: readonly Subgraph[], source: string): number {
  const looksUp = (name: string | undefined) =>
    graph.sources(name).size === 1 && graph.sources(name).has(source);
  const tableOf = (node: NodeProto): string | undefined => {
    if (node.opType.startsWith('Gather')) return looksUp(node.input[1]) ? node.input[0] : undefined;
    if (source !== POSITIONS || !node.opType.endsWith('RotaryEmbedding')) return undefined;
    // The standard operator takes its tables first, and ONNX Runtime's own its positions.
    return node.input[operatorOf(node) === 'RotaryEmbedding' ? 1 : 2];
  };
  return subgraphs
    .flatMap(({ nodes }) => nodes)
    .reduce((rows, node) => Math.min(rows, Number(graph.constant(tableOf(node))?.dims[0] ?? rows)), Infinity);
}

function supplyIndices(graph: Graph, partitioner: Partitioner): void {
  partitioner.supply(OWN_POSITIONS, DataType.INT64);
  for (const name of [TOKENS, POSITIONS].filter((input) => graph.inputs.has(input))) {
    const type = graph.elementType(name);
    if (type !== DataType.INT64 && type !== DataType.INT32) throw refusal(name, 'is not int64 or int32');
    partitioner.supply(name, type);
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
  const unfused = states.filter(({ fused }) => !fused);
  const partitioner = new Partitioner(file, unfused.length > 0);
  const layers: Layer[] = [];
  const stages: Stage[] = [];

  const addDenseStage = (wanted: readonly string[]): void => {
    const subgraph = partitioner.addSubgraph(wanted);
    if (subgraph !== undefined) stages.push({ kind: 'dense', subgraph });
  };
  const addState = ({ past, present, dims }: State): StateSlot => {
    partitioner.supply(past, partitioner.typeOf(past));
    const stateBytes = dims.reduce((size, dim) => size * dim, Float32Array.BYTES_PER_ELEMENT);
    return { past, present, dims, layer: layers.push({ stateBytes }) - 1 };
  };

  supplyIndices(graph, partitioner);
  const unfusedStates = unfused.map(addState);
  for (const node of graph.nodes) {
    const [output = ''] = node.output;
    if (operatorOf(node) === ATTENTION) {
      const { layer, prelude, qkv, type } = readAttention(file, node);
      partitioner.addNodes(prelude, type);
      addDenseStage(qkv);
      partitioner.supply(output, type);
      stages.push({ kind: 'attention', layer: layers.push(layer) - 1, qkv, output });
    } else if (isRecurrent(node)) {
      const found = states.find(({ fused }) => fused?.node === node);
      if (!found?.fused) throw refusal(node, 'must have a past input and a present output of its own');
      addDenseStage(node.input.filter((name) => name !== found.past && graph.sources(name).size > 0));
      const state = addState(found);
      const subgraph = partitioner.addSubgraph([output, state.present], node);
      if (subgraph === undefined) throw refusal(node, 'has no output');
      stages.push({ kind: 'recurrent', subgraph, state, tokenAxis: found.fused.tokenAxis, output });
    }
  }

  const { hidden, input } = findHead(file);
  addDenseStage([hidden, ...unfusedStates.map(({ present }) => present)]);
  if (input !== hidden) partitioner.supply(input, partitioner.typeOf(hidden));
  const subgraph = partitioner.addSubgraph([LOGITS]);
  if (subgraph === undefined || String(partitioner.subgraphs[subgraph]?.inputs) !== input) {
    throw refusal(graph.producer(LOGITS) ?? LOGITS, 'depends on more than the last hidden state');
  }

  const { subgraphs } = partitioner;
  const vocabSize = Math.min(fewestRows(graph, subgraphs, TOKENS), graph.shape(LOGITS)?.at(-1) ?? Infinity);
  if (vocabSize === Infinity) throw refusal(LOGITS, 'has no declared size; run shape inference on the file');
  const scaled = subgraphs.flatMap(({ nodes }) => nodes).find(sharesScale);
  return {
    layers,
    subgraphs,
    typeOf: (name) => partitioner.typeOf(name),
    stages,
    head: { subgraph, hidden },
    unfusedStates,
    unpackedBecause: unfused[0]
      ? `the graph spells out the recurrence of ${unfused[0].past}`
      : scaled && `${scaled.opType} would share one scale between them`,
    positionDims: positionDims(graph),
    vocabSize,
    contextLength: Math.min(fewestRows(graph, subgraphs, POSITIONS), check.MAX_TOKENS),
  };
}
