// Puts all subgraphs into one model, behind a tree of If nodes that selects one for each call. A session for
// each would need a thread pool and an arena for each. Every call must feed all of a model's inputs, so the
// subgraphs share a few inputs and outputs, called slots.
import { create, toBinary } from '@bufbuild/protobuf';
import {
  AttributeProto_AttributeType as AttributeType,
  TensorProto_DataType as DataType,
  type GraphProto,
  GraphProtoSchema,
  ModelProtoSchema,
  type NodeProto,
  ValueInfoProtoSchema,
} from 'onnx-buf';
import type { ModelFile } from './file.js';
import { ints, makeConstant, makeNode, refusal } from './graph.js';
import type { Plan } from './plan.js';

/** The type in which a value passes through JavaScript. Widening f16 loses nothing. */
const CARRIED_AS: Partial<Record<number, SlotType>> = {
  [DataType.FLOAT]: 'float32',
  [DataType.FLOAT16]: 'float32',
  [DataType.INT64]: 'int64',
  [DataType.INT32]: 'int64',
  [DataType.BOOL]: 'int64',
  [DataType.UINT8]: 'int64',
};
const SLOT_TYPES = { float32: DataType.FLOAT, int64: DataType.INT64 } as const;

type SlotType = keyof typeof SLOT_TYPES;

export interface SlotBinding {
  value: string;
  slot: string;
  type: SlotType;
}

export interface Route {
  /** The value of each boolean input that selects this subgraph. */
  choices: Record<string, boolean>;
  inputs: SlotBinding[];
  outputs: SlotBinding[];
}

export interface Assembly {
  bytes: Uint8Array;
  inputSlots: ReadonlyMap<string, SlotType>;
  routes: Route[];
}

function declare(name: string, elemType: number) {
  return create(ValueInfoProtoSchema, { name, type: { value: { case: 'tensorType', value: { elemType } } } });
}

function bind(file: ModelFile, plan: Plan, values: readonly string[], side: 'in' | 'out'): SlotBinding[] {
  const used = { float32: 0, int64: 0 };
  return values.map((value) => {
    const type = CARRIED_AS[plan.typeOf(value)];
    if (!type) {
      const reason = `makes a ${DataType[plan.typeOf(value)]} tensor, which cannot pass between subgraphs`;
      throw refusal(file.graph.producer(value) ?? value, reason);
    }
    return { value, type, slot: `pagewise/${side}/${type}/${used[type]++}` };
  });
}

function slotsOf(bindings: readonly SlotBinding[]): Map<string, SlotType> {
  return new Map(bindings.map(({ slot, type }) => [slot, type]));
}

function convert(from: string, to: string, fromType: number, toType: number): NodeProto {
  return fromType === toType
    ? makeNode('Identity', [from], [to])
    : makeNode('Cast', [from], [to], ints({ to: toType }));
}

export function assemble(file: ModelFile, plan: Plan): Assembly {
  const depth = Math.ceil(Math.log2(plan.subgraphs.length));
  const choices = Array.from({ length: depth }, (_, bit) => `pagewise/choice/${bit}`);
  const parts = plan.subgraphs.map((subgraph, index) => {
    const route: Route = {
      choices: Object.fromEntries(choices.map((name, bit) => [name, ((index >> bit) & 1) === 1])),
      inputs: bind(file, plan, subgraph.inputs, 'in'),
      outputs: bind(file, plan, subgraph.outputs, 'out'),
    };
    return { subgraph, route, reads: new Set(subgraph.nodes.flatMap(({ input }) => input)) };
  });
  const inputSlots = slotsOf(parts.flatMap(({ route }) => route.inputs));
  const outputSlots = [...slotsOf(parts.flatMap(({ route }) => route.outputs))];

  const weights = Array.from(file.graph.initializers.values());
  const shared = weights.filter(({ name }) => {
    // ONNX Runtime prepacks a quantised matrix only if it is inside the branch that uses it, and is far slower
    // without that. So such weights are never shared between branches.
    const multiplied = file.graph.readers(name).some(({ opType }) => /MatMul|MoE/.test(opType));
    return !multiplied && parts.filter(({ reads }) => reads.has(name)).length > 1;
  });

  const graphOf = (name: string, suffix: string, fields: Partial<Pick<GraphProto, 'node' | 'initializer'>>) =>
    create(GraphProtoSchema, {
      ...fields,
      name,
      output: outputSlots.map(([slot, type]) => declare(slot + suffix, SLOT_TYPES[type])),
    });

  const leaf = ({ subgraph, route, reads }: (typeof parts)[number], suffix: string): GraphProto => {
    const entry = route.inputs.map(({ slot, value, type }) =>
      convert(slot, value, SLOT_TYPES[type], plan.typeOf(value)),
    );
    const exit = outputSlots.map(([slot, type]) => {
      const value = route.outputs.find((binding) => binding.slot === slot)?.value;
      return value === undefined
        ? makeConstant(slot + suffix, { dataType: SLOT_TYPES[type], dims: [0n] })
        : convert(value, slot + suffix, plan.typeOf(value), SLOT_TYPES[type]);
    });
    return graphOf(`subgraph${suffix}`, suffix, {
      node: [...entry, ...subgraph.nodes, ...exit],
      initializer: weights.filter((tensor) => reads.has(tensor.name) && !shared.includes(tensor)),
    });
  };

  // The If tree over the subgraphs whose indices agree with `first` above `bit`.
  const tree = (first: number, bit: number, suffix: string): GraphProto => {
    const part = parts[first];
    if (part && bit < 0) return leaf(part, suffix);
    if (first + 2 ** bit >= parts.length) return tree(first, bit - 1, suffix);
    const node = makeNode(
      'If',
      choices.slice(bit, bit + 1),
      outputSlots.map(([slot]) => slot + suffix),
      [
        { name: 'else_branch', type: AttributeType.GRAPH, g: tree(first, bit - 1, `${suffix}/0`) },
        { name: 'then_branch', type: AttributeType.GRAPH, g: tree(first + 2 ** bit, bit - 1, `${suffix}/1`) },
      ],
    );
    return graphOf(`choice${suffix}`, suffix, { node: [node] });
  };

  const graph = tree(0, depth - 1, '');
  graph.initializer = shared;
  graph.input = [
    ...choices.map((name) => declare(name, DataType.BOOL)),
    ...Array.from(inputSlots, ([slot, type]) => declare(slot, SLOT_TYPES[type])),
  ];
  const { irVersion, opsetImport } = file.proto;
  const bytes = toBinary(ModelProtoSchema, create(ModelProtoSchema, { irVersion, opsetImport, graph }));
  return { bytes, inputSlots, routes: parts.map(({ route }) => route) };
}
