// One forward pass: the plan's stages in order, dense ones in ONNX Runtime and attention in the cache.
import type { KvCache, Step } from '../index.js';
import type { ForwardRow } from '../model/engine.js';
import { LOGITS, OWN_POSITIONS, POSITIONS, TOKENS } from './graph/names.js';
import type { Plan, Stage, StateSlot } from './graph/plan.js';
import type { Session, Value, Values } from './session.js';

interface Span {
  start: number;
  end: number;
}

function need(values: Values, name: string): Value {
  const value = values.get(name);
  if (!value) throw new Error(`the value ${name} is not there yet`);
  return value;
}

function floats(value: Value): Float32Array {
  return value.data as Float32Array;
}

function asFloats(bytes: Uint8Array): Float32Array {
  return new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / Float32Array.BYTES_PER_ELEMENT);
}

function product(dims: readonly number[]): number {
  return dims.reduce((size, dim) => size * dim, 1);
}

/** Joins spans of values along an axis. The values agree in every other axis. */
function join(parts: readonly (Span & { value: Value })[], axis: number): Value {
  const dims = parts[0]?.value.dims ?? [];
  const [outer, inner] = [product(dims.slice(0, axis)), product(dims.slice(axis + 1))];
  const length = parts.reduce((sum, { start, end }) => sum + end - start, 0);
  const data = new Float32Array(outer * length * inner);
  let at = 0;
  for (let i = 0; i < outer; i++) {
    for (const { value, start, end } of parts) {
      const source = floats(value);
      const base = i * (value.dims[axis] ?? 0);
      for (let j = (base + start) * inner; j < (base + end) * inner; j++) data[at++] = source[j] as number;
    }
  }
  return { data, dims: dims.with(axis, length) };
}

function indices(plan: Plan, rows: readonly ForwardRow[]): Values {
  const tokens = BigInt64Array.from(rows.flatMap((row) => Array.from(row.tokens, (token) => BigInt(token))));
  const positions = rows.flatMap((row) => {
    const first = row.sequence.length;
    return Array.from(row.tokens, (_, i) => BigInt(first + i));
  });
  const copies = Array.from({ length: product(plan.positionDims) }, () => positions).flat();
  return new Map([
    [TOKENS, { data: tokens, dims: [1, tokens.length] }],
    [OWN_POSITIONS, { data: BigInt64Array.from(positions), dims: [1, tokens.length] }],
    [POSITIONS, { data: BigInt64Array.from(copies), dims: [...plan.positionDims, tokens.length] }],
  ]);
}

function stateOf(step: Step, state: StateSlot, row: number) {
  const { previous, next } = step.state(state.layer, row);
  return {
    past: { data: asFloats(previous), dims: state.dims },
    keep: (outputs: Values) => asFloats(next).set(floats(need(outputs, state.present))),
  };
}

/**
 * For each stage, the values to free after it, since nothing later reads them. Kept to the end, a long chunk's
 * would take gigabytes.
 */
function lastUses(plan: Plan): string[][] {
  const last = new Map<string, number>();
  for (const [index, stage] of plan.stages.entries()) {
    const reads = stage.kind === 'attention' ? stage.qkv : (plan.subgraphs[stage.subgraph]?.inputs ?? []);
    for (const name of reads) last.set(name, index);
  }
  for (const name of [plan.head.hidden, ...plan.unfusedStates.map(({ present }) => present)])
    last.delete(name);
  return plan.stages.map((_, index) => [...last].filter(([, at]) => at === index).map(([name]) => name));
}

export class Forward {
  readonly #plan: Plan;
  readonly #session: Session;
  readonly #cache: KvCache;
  readonly #lastUses: string[][];

  constructor(plan: Plan, session: Session, cache: KvCache) {
    this.#plan = plan;
    this.#session = session;
    this.#cache = cache;
    this.#lastUses = lastUses(plan);
  }

  /** As `Engine.run`. */
  async run(rows: readonly ForwardRow[], abandoned: () => boolean): Promise<Map<ForwardRow, Float32Array>> {
    const values = indices(this.#plan, rows);
    let end = 0;
    const spans = rows.map((row) => {
      end += row.tokens.length;
      return { row, start: end - row.tokens.length, end };
    });
    const step = this.#cache.begin(rows.map(({ sequence, tokens }) => ({ sequence, tokens })));
    try {
      // Row 0 is the only row: a plan with unfused states runs one sequence at a time.
      const unfusedStates = this.#plan.unfusedStates.map((slot) => ({ slot, ...stateOf(step, slot, 0) }));
      for (const { slot, past } of unfusedStates) values.set(slot.past, past);
      for (const [index, stage] of this.#plan.stages.entries()) {
        if (abandoned()) return new Map();
        for (const [name, value] of await this.#stage(stage, step, values, spans)) values.set(name, value);
        for (const name of this.#lastUses[index] ?? []) values.delete(name);
      }
      for (const { keep } of unfusedStates) keep(values);
      const logits = await this.#head(values, spans);
      step.commit();
      return logits;
    } finally {
      step.abort();
    }
  }

  async #stage(stage: Stage, step: Step, values: Values, spans: readonly Span[]): Promise<Values> {
    if (stage.kind === 'dense') return this.#session.run(stage.subgraph, (name) => need(values, name));
    if (stage.kind === 'attention') {
      const [q, k, v] = [need(values, stage.qkv[0]), need(values, stage.qkv[1]), need(values, stage.qkv[2])];
      // This thread has nothing else to do meanwhile, and the blocking call copies nothing.
      const data = step.attendSync(stage.layer, { q: floats(q), k: floats(k), v: floats(v) });
      return new Map([[stage.output, { data, dims: q.dims }]]);
    }

    // A recurrent node would carry one sequence's state into the next, so each runs by itself.
    const { subgraph, state, tokenAxis, output } = stage;
    const parts = [];
    for (const [row, { start, end }] of spans.entries()) {
      const { past, keep } = stateOf(step, state, row);
      const outputs = await this.#session.run(subgraph, (name) => {
        if (name === state.past) return past;
        const value = need(values, name);
        return spans.length === 1 ? value : join([{ value, start, end }], tokenAxis);
      });
      keep(outputs);
      parts.push({ value: need(outputs, output), start: 0, end: end - start });
    }
    const [only, second] = parts;
    return new Map([[output, only && !second ? only.value : join(parts, tokenAxis)]]);
  }

  async #head(values: Values, spans: readonly (Span & { row: ForwardRow })[]) {
    const wanting = spans.filter(({ row }) => row.wantsLogits);
    if (wanting.length === 0) return new Map<ForwardRow, Float32Array>();
    const { head, vocabSize } = this.#plan;
    const value = need(values, head.hidden);
    const lastTokens = wanting.map(({ end }) => ({ value, start: end - 1, end }));
    const logits = floats(need(await this.#session.run(head.subgraph, () => join(lastTokens, 1)), LOGITS));
    const width = logits.length / wanting.length;
    return new Map(wanting.map(({ row }, i) => [row, logits.subarray(i * width, i * width + vocabSize)]));
  }
}
