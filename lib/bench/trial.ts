import { KvCache } from '../cache.js';
import type { MachineOptions } from '../machine.js';
import type { Sequence } from '../sequence.js';
import type { Step } from '../step.js';
import type { AttendInput } from '../tensors.js';
import { normals, randomSelection } from './random.js';
import { contextTokens, nameOf, rotatedBytes, type Types, type Workload } from './workloads.js';

const MAX_LAYERS = 1024;
const FILL_TOKENS = 512;

/** Sees a step just before and after its calls are timed. */
interface Observer {
  before(step: Step): void;
  after(step: Step, calls: number): void;
}

/** One workload, set up in a cache of its own. */
export class Trial {
  readonly workload: Workload;
  readonly types: Types;
  readonly kv: string;
  readonly kernel: string;
  readonly bytesPerToken: number;
  readonly #layers: number;
  readonly #cache: KvCache;
  readonly #sequences: Sequence[];
  readonly #input: AttendInput;

  constructor(workload: Workload, types: Types, machine: MachineOptions) {
    const { layer, tokens, past, shared = { sequences: 1, prefix: 0 } } = workload;
    const options = { ...types, ...machine, maxBytes: Number.MAX_SAFE_INTEGER };
    const probe = new KvCache({ ...options, layers: [layer] });
    const [{ kernel = '', bytesPerToken = 0 } = {}] = probe.explain();
    probe.close();
    this.kernel = kernel;
    this.bytesPerToken = bytesPerToken;
    const rotation = Math.ceil(rotatedBytes(workload) / (bytesPerToken * contextTokens(workload)));
    this.#layers = Math.max(1, Math.min(rotation, MAX_LAYERS));
    this.workload = workload;
    this.types = types;
    this.kv = nameOf(types);
    this.#cache = new KvCache({ ...options, layers: Array(this.#layers).fill(layer) });

    const trunk = this.#cache.open([]);
    this.#fill(trunk, shared.prefix, 0);
    this.#sequences = Array.from({ length: shared.sequences }, (_, id) => this.#fill(trunk.fork(), past, id));
    const batch = tokens * shared.sequences;
    this.#input = {
      q: normals(batch * layer.queryHeads * layer.keyDim),
      ...this.#keysAndValues(batch),
      out: new Float32Array(batch * layer.queryHeads * layer.valueDim),
    };
  }

  /** Milliseconds per `attendSync`, the KV write included, over one step of all layers. */
  run(observer?: Observer): number {
    const { past, selected } = this.workload;
    const tokens = new Int32Array(this.workload.tokens);
    // The same keys every time would stay in the CPU's caches.
    this.#input.selected = selected && randomSelection(tokens.length, past, selected);
    const step = this.#cache.begin(this.#sequences.map((sequence) => ({ sequence, tokens })));
    observer?.before(step);
    const start = performance.now();
    for (let layer = 0; layer < this.#layers; layer++) step.attendSync(layer, this.#input);
    const elapsed = performance.now() - start;
    observer?.after(step, this.#layers);
    step.abort();
    return elapsed / this.#layers;
  }

  close(): void {
    this.#cache.close();
  }

  #keysAndValues(tokens: number): { k: Float32Array; v: Float32Array | undefined } {
    const { kvHeads, keyDim, valueDim, valueInKey } = this.workload.layer;
    return {
      k: normals(tokens * kvHeads * keyDim),
      v: valueInKey ? undefined : normals(tokens * kvHeads * valueDim),
    };
  }

  #fill(sequence: Sequence, length: number, token: number): Sequence {
    while (sequence.length < length) {
      const tokens = new Int32Array(Math.min(FILL_TOKENS, length - sequence.length)).fill(token);
      const step = this.#cache.begin([{ sequence, tokens }]);
      for (let layer = 0; layer < this.#layers; layer++)
        step.store(layer, this.#keysAndValues(tokens.length));
      step.commit();
    }
    return sequence;
  }
}
