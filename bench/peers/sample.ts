import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { typesOf, type Workload } from '../../lib/bench/workloads.js';
import { KvCache } from '../../lib/cache.js';
import type { KvType } from '../../lib/layer-types.js';
import type { MachineOptions } from '../../lib/machine.js';
import type { Sequence } from '../../lib/sequence.js';
import { pythonCommand } from './python.js';

/** The tensors of sample.py. Every contender's error is measured on them, so that the errors compare. */
export class Sample {
  readonly workload: Workload;
  readonly folder: string;

  /** Overwrites the sample that was in `folder`. */
  constructor(workload: Workload, folder: string) {
    this.workload = workload;
    this.folder = folder;
    const { python, args, env } = pythonCommand('sample.py');
    execFileSync(python, [...args, JSON.stringify({ workload, folder })], { env });
  }

  /** pagewise's error in a type, as `Problem.error_of` gives a peer's. */
  errorOf(type: KvType, machine: MachineOptions): number {
    const out = this.#attend(type, machine);
    const expected = new Float64Array(this.#read('expected'));
    const width = this.workload.layer.queryHeads * this.workload.layer.valueDim;
    const errors = Array.from(new Int32Array(this.#read('rows')), (row, index) => {
      let [difference, norm] = [0, 0];
      for (const [column, value] of expected.subarray(index * width, (index + 1) * width).entries()) {
        difference += ((out[row * width + column] ?? Number.NaN) - value) ** 2;
        norm += value ** 2;
      }
      return Math.sqrt(difference / norm);
    });
    return Math.max(...errors);
  }

  #read(name: string): ArrayBuffer {
    return new Uint8Array(readFileSync(join(this.folder, name))).buffer;
  }

  #attend(type: KvType, machine: MachineOptions): Float32Array {
    const { layer, tokens, past, selected, shared = { sequences: 1, prefix: 0 } } = this.workload;
    const [k, v] = [new Float32Array(this.#read('k')), new Float32Array(this.#read('v'))];
    const [keyWidth, valueWidth] = [layer.kvHeads * layer.keyDim, layer.kvHeads * layer.valueDim];
    const keysAt = (first: number, count: number) => ({
      k: k.subarray(first * keyWidth, (first + count) * keyWidth),
      v: layer.valueInKey ? undefined : v.subarray(first * valueWidth, (first + count) * valueWidth),
    });
    const cache = new KvCache({
      ...typesOf(type),
      ...machine,
      layers: [layer],
      maxBytes: Number.MAX_SAFE_INTEGER,
    });
    const store = (sequence: Sequence, token: number, first: number, count: number): Sequence => {
      if (count === 0) return sequence;
      const step = cache.begin([{ sequence, tokens: new Int32Array(count).fill(token) }]);
      step.store(0, keysAt(first, count));
      step.commit();
      return sequence;
    };

    const q = new Float32Array(this.#read('q'));
    const out = new Float32Array(shared.sequences * tokens * layer.queryHeads * layer.valueDim);
    const partOf = (tensor: Float32Array, id: number) =>
      tensor.subarray((id * tensor.length) / shared.sequences, ((id + 1) * tensor.length) / shared.sequences);
    const trunk = store(cache.open([]), 0, 0, shared.prefix);
    const ownPast = past - shared.prefix;
    // A row's bits do not depend on its batch, so the sequences can attend one by one.
    for (let id = 0; id < shared.sequences; id++) {
      const first = shared.prefix + id * (ownPast + tokens);
      const sequence = store(trunk.fork(), id, first, ownPast);
      const step = cache.begin([{ sequence, tokens: new Int32Array(tokens) }]);
      step.attendSync(0, {
        q: partOf(q, id),
        ...keysAt(first + ownPast, tokens),
        selected: selected && new Int32Array(this.#read('selected')),
        out: partOf(out, id),
      });
      step.abort();
    }
    cache.close();
    return out;
  }
}
