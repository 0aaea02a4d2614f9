import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import type { ModelFile } from './file.js';
import { intAttribute, refusal } from './graph.js';
import { checkKnown, checkPerToken } from './operators.js';

/** A part of the graph that ONNX Runtime runs in one call. */
export interface Subgraph {
  nodes: NodeProto[];
  inputs: string[];
  outputs: string[];
}

// The output of any other known operator has the type of its first input.
const CHANGE_TYPE = /^(Equal|Greater|Less|Is|Shape|Where|TopK|ConstantOf|CastLike)|Quantize|Integer/;

/** Partitions a graph into subgraphs. A node goes to the first that needs it, or else is dropped. */
export class Partitioner {
  readonly subgraphs: Subgraph[] = [];
  readonly #file: ModelFile;
  readonly #hasUnfusedState: boolean;
  readonly #added = new Map<string, NodeProto>();
  readonly #types = new Map<string, number>();
  /** The values that will exist at run time by this point, each with the subgraph that makes it, if one does. */
  readonly #available = new Map<string, Subgraph | undefined>();
  readonly #withTokens = new Set<string>();

  /**
   * With `hasUnfusedState`, sequences run one at a time and the graph carries its own state, so its nodes may
   * work across tokens.
   */
  constructor(file: ModelFile, hasUnfusedState: boolean) {
    this.#file = file;
    this.#hasUnfusedState = hasUnfusedState;
  }

  /** Adds nodes that the file does not have, whose outputs are of this type. */
  addNodes(nodes: readonly NodeProto[], type: number): void {
    for (const node of nodes) {
      for (const name of node.output) {
        this.#added.set(name, node);
        this.#types.set(name, type);
      }
    }
  }

  /** Declares a value that comes from outside ONNX Runtime. */
  supply(name: string, type: number): void {
    this.#available.set(name, undefined);
    this.#withTokens.add(name);
    this.#types.set(name, type);
  }

  /** The element type of a value that passes between subgraphs. */
  typeOf(name: string): number {
    const known = this.#types.get(name) ?? this.#file.graph.elementType(name);
    const type = known ?? this.#file.graph.constant(name)?.dataType;
    if (type !== undefined) return type;
    const node = this.#producer(name);
    if (node?.opType === 'Cast') return intAttribute(node, 'to', DataType.UNDEFINED);
    if (node?.input[0] && !CHANGE_TYPE.test(node.opType)) return this.typeOf(node.input[0]);
    throw refusal(node ?? JSON.stringify(name), 'has no declared type; run shape inference on the file');
  }

  /**
   * Adds the subgraph that computes these values and returns its index, or undefined if they are all available
   * already. `trusted` is a node that the caller has checked.
   */
  addSubgraph(wanted: readonly string[], trusted?: NodeProto): number | undefined {
    const subgraph: Subgraph = { nodes: [], inputs: [], outputs: [] };
    const made = new Set<string>();
    const varying = new Set<string>();

    const visit = (name: string, reader: NodeProto | undefined): void => {
      if (!name || made.has(name) || this.#file.graph.initializers.has(name)) return;
      if (this.#available.has(name)) {
        this.#export(name);
        if (reader && !subgraph.inputs.includes(name)) subgraph.inputs.push(name);
        return;
      }
      const node = this.#producer(name);
      if (!node || node.output.some((output) => this.#available.has(output))) {
        throw refusal(reader ?? 'the graph', `reads ${JSON.stringify(name)}, which pagewise does not supply`);
      }
      if (node !== trusted) checkKnown(node);
      for (const input of node.input) visit(input, node);
      const hasTokens = (input: string) => this.#withTokens.has(input);
      if (!this.#hasUnfusedState) checkPerToken(this.#file, node, hasTokens);
      subgraph.nodes.push(node);
      // Constants are not passed between subgraphs. Each one computes those that it needs.
      const varies = node.input.some((input) => varying.has(input) || this.#available.has(input));
      for (const output of node.output.filter(Boolean)) {
        made.add(output);
        if (varies) varying.add(output);
        if (node.opType !== 'Shape' && node.input.some(hasTokens)) this.#withTokens.add(output);
      }
    };

    for (const name of wanted) visit(name, undefined);
    for (const name of varying) this.#available.set(name, subgraph);
    for (const name of wanted) {
      if (!this.#available.has(name)) throw refusal(JSON.stringify(name), 'does not depend on the tokens');
      this.#export(name);
    }
    return subgraph.nodes.length > 0 ? this.subgraphs.push(subgraph) - 1 : undefined;
  }

  #export(name: string): void {
    const outputs = this.#available.get(name)?.outputs;
    if (outputs && !outputs.includes(name)) outputs.push(name);
  }

  #producer(name: string): NodeProto | undefined {
    return this.#added.get(name) ?? this.#file.graph.producer(name);
  }
}
