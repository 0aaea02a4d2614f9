// The reference: a whole graph in ONNX Runtime, with its past and present passed through JavaScript.
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { fromBinary, toBinary } from '@bufbuild/protobuf';
import { ModelProtoSchema } from 'onnx-buf';
import { InferenceSession, Tensor } from 'onnxruntime-node';

/** What the graph remembers of sequences of one length. It is never changed, so it can be continued twice. */
export interface Past {
  length: number;
  tensors: Record<string, Tensor>;
}

function toFloats({ type, data }: Tensor): Float32Array {
  if (type === 'float32') return data as Float32Array;
  const halves = data as Uint16Array;
  const bits = new Uint16Array(halves.buffer, halves.byteOffset, halves.length);
  // Moving the exponent and fraction into an f32's places leaves the value 2^112 times too small.
  const widened = Uint32Array.from(bits, (half) => ((half & 0x8000) << 16) | ((half & 0x7fff) << 13));
  return new Float32Array(widened.buffer).map((value) => value * 2 ** 112);
}

function integers(values: readonly number[], dims: number[]): Tensor {
  return new Tensor('int64', BigInt64Array.from(values, BigInt), dims);
}

export class Uncut {
  readonly #session: InferenceSession;
  readonly #positionCopies: number[];
  readonly empty: Past;

  private constructor(session: InferenceSession, headSizes: Map<string, number>) {
    this.#session = session;
    const inputs = session.inputMetadata.flatMap((input) => (input.isTensor ? [input] : []));
    this.#positionCopies = inputs.find(({ name }) => name === 'position_ids')?.shape.length === 3 ? [3] : [];
    const pasts = inputs.filter(({ name }) => name.startsWith('past'));
    const zeros = pasts.map(({ name, type, shape }) => {
      const open = [1, 0, 0, headSizes.get(name) ?? 0];
      const dims = shape.map((dim, axis) => (typeof dim === 'number' ? dim : (open[axis] ?? 0)));
      const size = dims.reduce((product, dim) => product * dim);
      const isHalf = type === 'float16';
      return [
        name,
        isHalf ? new Tensor(type, new Uint16Array(size), dims) : new Tensor(new Float32Array(size), dims),
      ];
    });
    this.empty = { length: 0, tensors: Object.fromEntries(zeros) };
  }

  static async load(path: string, threads = 1): Promise<Uncut> {
    const model = fromBinary(ModelProtoSchema, readFileSync(path));
    const headSizes = new Map<string, number>();
    for (const node of model.graph?.node.filter(({ opType }) => opType === 'GroupQueryAttention') ?? []) {
      // With this attribute the past would have to be a buffer of the window's size from the start.
      node.attribute = node.attribute.filter(({ name }) => name !== 'sliding_window_cache');
      const type = model.graph?.valueInfo.find(({ name }) => name === node.output[0])?.type?.value;
      const width = type?.case === 'tensorType' ? type.value.shape?.dim[2]?.value.value : undefined;
      const heads = node.attribute.find(({ name }) => name === 'num_heads')?.i;
      for (const past of node.input.slice(3, 5)) headSizes.set(past, Number(width) / Number(heads));
    }
    const session = await InferenceSession.create(toBinary(ModelProtoSchema, model), {
      intraOpNumThreads: threads,
      logSeverityLevel: 3,
      extra: { session: { model_external_initializers_file_folder_path: dirname(path) } },
    });
    return new Uncut(session, headSizes);
  }

  /** Continues a batch of sequences by equally many tokens each, and gives each one's last logits. */
  async run(
    batch: readonly (readonly number[])[],
    past: Past,
  ): Promise<{ logits: Float32Array[]; past: Past }> {
    const count = batch[0]?.length ?? 0;
    const length = past.length + count;
    const positionDims = [...this.#positionCopies, batch.length, count];
    const positions = { length: positionDims.reduce((product, dim) => product * dim) };
    const available: Record<string, Tensor> = {
      ...past.tensors,
      input_ids: integers(batch.flat(), [batch.length, count]),
      attention_mask: new Tensor(new BigInt64Array(batch.length * length).fill(1n), [batch.length, length]),
      position_ids: integers(
        Array.from(positions, (_, i) => past.length + (i % count)),
        positionDims,
      ),
      num_logits_to_keep: integers([1], []),
    };
    const feeds = Object.entries(available).filter(([name]) => this.#session.inputNames.includes(name));
    const outputs = await this.#session.run(Object.fromEntries(feeds));
    const presents = Object.keys(past.tensors).map((name) => [
      name,
      outputs[name.replace(/^past(_key_values)?/, 'present')],
    ]);
    const output = outputs.logits as Tensor;
    const all = toFloats(output);
    const [, tokens = 0, width = 0] = output.dims;
    const logits = batch.map((_, i) => all.slice(((i + 1) * tokens - 1) * width, (i + 1) * tokens * width));
    return { logits, past: { length, tensors: Object.fromEntries(presents) } };
  }

  async logits(tokens: readonly number[]): Promise<Float32Array> {
    return (await this.run([tokens], this.empty)).logits[0] as Float32Array;
  }

  /** Takes the likeliest token `count` times. */
  async greedy(prompt: readonly number[], count: number): Promise<number[]> {
    const output: number[] = [];
    for (let past = this.empty; output.length < count; ) {
      const result = await this.run([output.length === 0 ? prompt : output.slice(-1)], past);
      output.push(...result.logits.map(likeliest));
      past = result.past;
    }
    return output;
  }

  close(): Promise<void> {
    return this.#session.release();
  }
}

export function likeliest(logits: Float32Array): number {
  let best = 0;
  for (let i = 1; i < logits.length; i++) if ((logits[i] as number) > (logits[best] as number)) best = i;
  return best;
}
