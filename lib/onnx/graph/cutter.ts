import { TensorProto_DataType as DataType, type NodeProto } from 'onnx-buf';
import type { ModelFile } from './file.js';
import { intAttribute, refusal } from './graph.js';
import { checkKnown, checkPerToken } from './operators.js';

/** A part of the graph that ONNX Runtime runs in one call. */
export interface Segment {
  nodes: NodeProto[];
  inputs: string[];
  outputs: string[];
}

// The output of any other known operator has the type of its first input.
const CHANGE_TYPE = /^(Equal|Greater|Less|Is|Shape|Where|TopK|ConstantOf|CastLike)|Quantize|Integer/;

/** Deals a graph's nodes out to segments. Each goes to the first one that needs it, and the rest to none. */
export class Cutter {
  readonly segments: Segment[] = [];
  readonly #file: ModelFile;
  readonly #ownState: boolean;
  readonly #added = new Map<string, NodeProto>();
  readonly #types = new Map<string, number>();
  /** What is known at run time by now, and the segment that made it, if one did. */
  readonly #available = new Map<string, Segment | undefined>();
  readonly #withTokens = new Set<string>();

  /** With `ownState`, sequences run apart, and the graph's own state lets it look across tokens. */
  constructor(file: ModelFile, ownState: boolean) {
    this.#file = file;
    this.#ownState = ownState;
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

  /** The element type of a value that passes between segments. */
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
   * Makes these values available, and returns the index of the segment that does it, if one is needed.
   * `trusted` is a node that the caller has checked.
   */
  cut(wanted: readonly string[], trusted?: NodeProto): number | undefined {
    const segment: Segment = { nodes: [], inputs: [], outputs: [] };
    const made = new Set<string>();
    const varying = new Set<string>();

    const visit = (name: string, reader: NodeProto | undefined): void => {
      if (!name || made.has(name) || this.#file.graph.initializers.has(name)) return;
      if (this.#available.has(name)) {
        this.#export(name);
        if (reader && !segment.inputs.includes(name)) segment.inputs.push(name);
        return;
      }
      const node = this.#producer(name);
      if (!node || node.output.some((output) => this.#available.has(output))) {
        throw refusal(reader ?? 'the graph', `reads ${JSON.stringify(name)}, which pagewise does not supply`);
      }
      if (node !== trusted) checkKnown(node);
      for (const input of node.input) visit(input, node);
      const hasTokens = (input: string) => this.#withTokens.has(input);
      if (!this.#ownState) checkPerToken(this.#file, node, hasTokens);
      segment.nodes.push(node);
      // Constants are not passed on: each segment that needs one folds it for itself.
      const varies = node.input.some((input) => varying.has(input) || this.#available.has(input));
      for (const output of node.output.filter(Boolean)) {
        made.add(output);
        if (varies) varying.add(output);
        if (node.opType !== 'Shape' && node.input.some(hasTokens)) this.#withTokens.add(output);
      }
    };

    for (const name of wanted) visit(name, undefined);
    for (const name of varying) this.#available.set(name, segment);
    for (const name of wanted) {
      if (!this.#available.has(name)) throw refusal(JSON.stringify(name), 'does not depend on the tokens');
      this.#export(name);
    }
    return segment.nodes.length > 0 ? this.segments.push(segment) - 1 : undefined;
  }

  #export(name: string): void {
    const outputs = this.#available.get(name)?.outputs;
    if (outputs && !outputs.includes(name)) outputs.push(name);
  }

  #producer(name: string): NodeProto | undefined {
    return this.#added.get(name) ?? this.#file.graph.producer(name);
  }
}
