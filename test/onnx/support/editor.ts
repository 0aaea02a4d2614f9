import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, isAbsolute, join } from 'node:path';
import { create, fromBinary, toBinary } from '@bufbuild/protobuf';
import {
  AttributeProtoSchema,
  type GraphProto,
  ModelProtoSchema,
  type NodeProto,
  NodeProtoSchema,
  TensorProtoSchema,
  ValueInfoProtoSchema,
} from 'onnx-buf';
import { temporaryFolder } from '../../support/folders.js';
import { fixture } from './models.js';

export const FLOAT = 1;
export const INT64 = 7;

/** Changes a graph in place. */
export class Editor {
  constructor(readonly graph: GraphProto) {}

  all(opType: string) {
    return this.graph.node.filter((node) => node.opType === opType);
  }

  get attention() {
    return this.all('GroupQueryAttention')[0];
  }

  producer(value: string) {
    return this.graph.node.find((node) => node.output.includes(value)) as NodeProto;
  }

  set(node: NodeProto, name: string, value: number | number[]) {
    const fields = Array.isArray(value)
      ? { type: 7, ints: value.map(BigInt) }
      : { type: 2, i: BigInt(value) };
    node.attribute = node.attribute.filter((attribute) => attribute.name !== name);
    node.attribute.push(create(AttributeProtoSchema, { name, ...fields }));
  }

  constant(values: number[], dims = [values.length], dataType = INT64) {
    const name = `constant ${this.graph.initializer.length}`;
    const data = dataType === INT64 ? { int64Data: values.map(BigInt) } : { floatData: values };
    this.graph.initializer.push(
      create(TensorProtoSchema, { name, dataType, dims: dims.map(BigInt), ...data }),
    );
    return name;
  }

  input(name: string, elemType: number, dims: (number | string)[]) {
    const dim = dims.map((size) =>
      typeof size === 'number'
        ? { value: { case: 'dimValue' as const, value: BigInt(size) } }
        : { value: { case: 'dimParam' as const, value: size } },
    );
    const value = { case: 'tensorType' as const, value: { elemType, shape: { dim } } };
    this.graph.input.push(create(ValueInfoProtoSchema, { name, type: { value } }));
    return name;
  }

  /** Adds a node named `added <opType>` before another, and returns its first output. */
  add(before: NodeProto, opType: string, input: string[], attributes = {}, outputs: string[] = []) {
    const output = outputs.length > 0 ? outputs : [`value ${this.graph.node.length}`];
    const node = create(NodeProtoSchema, { name: `added ${opType}`, opType, input, output });
    for (const [name, value] of Object.entries(attributes)) this.set(node, name, value as number);
    this.graph.node.splice(this.graph.node.indexOf(before), 0, node);
    return output[0];
  }

  /** Passes a node's first input through a new node. */
  insert(before: NodeProto, opType: string, more: string[] = [], attributes = {}) {
    before.input[0] = this.add(before, opType, [before.input[0], ...more], attributes);
  }

  remove(node: NodeProto) {
    this.graph.node.splice(this.graph.node.indexOf(node), 1);
  }
}

/** A changed copy of a fixture or of a model's file, which lasts until the test ends. */
export function edited(name: string, edit: (editor: Editor, folder: string) => unknown) {
  const folder = temporaryFolder();
  const path = join(folder, 'model.onnx');
  cpSync(dirname(isAbsolute(name) ? name : fixture(name)), folder, { recursive: true, dereference: true });
  const model = fromBinary(ModelProtoSchema, readFileSync(path));
  edit(new Editor(model.graph as GraphProto), folder);
  rmSync(path);
  writeFileSync(path, toBinary(ModelProtoSchema, model));
  return path;
}
