import { create, type MessageInitShape } from '@bufbuild/protobuf';
import {
  type AttributeProtoSchema,
  AttributeProto_AttributeType as AttributeType,
  type GraphProto,
  type NodeProto,
  NodeProtoSchema,
  type TensorProto,
  type ValueInfoProto,
} from 'onnx-buf';
import * as check from '../../checks.js';
import { PagewiseError } from '../../index.js';

export const MICROSOFT = 'com.microsoft';

/** A size that is not fixed is `undefined`. */
type Shape = readonly (number | undefined)[];

type Attribute = MessageInitShape<typeof AttributeProtoSchema>;

export function operatorOf(node: NodeProto): string {
  return node.domain === '' || node.domain === 'ai.onnx' ? node.opType : `${node.domain}.${node.opType}`;
}

export function refusal(subject: NodeProto | string, reason: string): PagewiseError {
  const named =
    typeof subject === 'string'
      ? subject
      : `node ${JSON.stringify(subject.name || subject.output[0])} (${operatorOf(subject)})`;
  return new PagewiseError('UNSUPPORTED', `cannot run this model: ${named} ${reason}`);
}

export function attribute(node: NodeProto, name: string) {
  return node.attribute.find((candidate) => candidate.name === name);
}

export function intAttribute(node: NodeProto, name: string, fallback: number): number {
  return Number(attribute(node, name)?.i ?? fallback);
}

export function refuseOtherAttributes(node: NodeProto, known: readonly string[]): void {
  const other = node.attribute.find(({ name }) => !known.includes(name));
  if (other) throw refusal(node, `has the unknown attribute ${check.show(other.name)}`);
}

export function ints(values: Record<string, number>): Attribute[] {
  return Object.entries(values).map(([name, value]) => ({ name, type: AttributeType.INT, i: BigInt(value) }));
}

export function makeNode(opType: string, input: string[], output: string[], attributes: Attribute[] = []) {
  return create(NodeProtoSchema, { opType, input, output, attribute: attributes });
}

export function makeConstant(output: string, t: Attribute['t']): NodeProto {
  return makeNode('Constant', [], [output], [{ name: 'value', type: AttributeType.TENSOR, t }]);
}

/** Looks up a graph's values by name. Its nodes are in topological order, as ONNX requires. */
export class Graph {
  readonly nodes: readonly NodeProto[];
  readonly inputs: ReadonlySet<string>;
  readonly outputs: ReadonlySet<string>;
  readonly initializers: ReadonlyMap<string, TensorProto>;
  readonly #producers = new Map<string, NodeProto>();
  readonly #readers = new Map<string, NodeProto[]>();
  readonly #declared: Map<string, ValueInfoProto>;
  readonly #sources = new Map<string, ReadonlySet<string>>();

  constructor(proto: GraphProto) {
    this.nodes = proto.node;
    this.initializers = new Map(proto.initializer.map((tensor) => [tensor.name, tensor]));
    this.inputs = new Set(proto.input.map(({ name }) => name).filter((name) => !this.initializers.has(name)));
    this.outputs = new Set(proto.output.map(({ name }) => name));
    this.#declared = new Map([...proto.valueInfo, ...proto.input, ...proto.output].map((v) => [v.name, v]));
    for (const name of this.inputs) this.#sources.set(name, new Set([name]));
    for (const name of this.initializers.keys()) this.#sources.set(name, new Set());
    for (const node of this.nodes) this.#index(node);
  }

  #index(node: NodeProto): void {
    const sources = new Set<string>();
    for (const name of node.input.filter(Boolean)) {
      const found = this.#sources.get(name);
      if (!found) throw refusal(node, `reads ${JSON.stringify(name)}, which nothing before it makes`);
      for (const source of found) sources.add(source);
      this.#readers.set(name, [...this.readers(name), node]);
    }
    for (const name of node.output.filter(Boolean)) {
      this.#producers.set(name, node);
      this.#sources.set(name, sources);
    }
  }

  producer(name: string | undefined): NodeProto | undefined {
    return this.#producers.get(name ?? '');
  }

  readers(name: string): readonly NodeProto[] {
    return this.#readers.get(name) ?? [];
  }

  /** The graph inputs that a value depends on. */
  sources(name: string | undefined): ReadonlySet<string> {
    return this.#sources.get(name ?? '') ?? new Set();
  }

  /** An initializer, or the value of a `Constant` node. */
  constant(name: string | undefined): TensorProto | undefined {
    const node = this.producer(name);
    return node?.opType === 'Constant' ? attribute(node, 'value')?.t : this.initializers.get(name ?? '');
  }

  elementType(name: string): number | undefined {
    return this.#tensorType(name)?.elemType || undefined;
  }

  shape(name: string | undefined): Shape | undefined {
    return this.#tensorType(name ?? '')?.shape?.dim.map(({ value }) =>
      value.case === 'dimValue' && value.value > 0 ? Number(value.value) : undefined,
    );
  }

  #tensorType(name: string) {
    const type = this.#declared.get(name)?.type?.value;
    return type?.case === 'tensorType' ? type.value : undefined;
  }
}
