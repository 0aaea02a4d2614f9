import { Budget } from './budget.js';
import {
  BYTE,
  CALL,
  CALL_NEW,
  COUNT,
  END,
  type Grammar,
  IF_NEW,
  IN_LIST,
  KIND_BITS,
  KIND_MASK,
  MAX_ARGUMENT,
  SKIP,
} from './grammar.js';
import { memo } from './memo.js';

const MAX_EDGES = 1_000_000;
const MAX_STEPS = 6_000_000;
const LONG_LIST = 64;
const NONE = -1;

/**
 * Builds a grammar edge by edge. Each method adds a way from `from` to `to`, and returns `to`, which is a new state
 * unless it is given. Ways that lead nowhere may be added freely, since `finish` leaves them out.
 */
export class Builder {
  /** For all the work of compiling. */
  readonly budget: Budget;
  readonly #name: string;
  // By state. Lists of edges are linked through the arrays below.
  readonly #canEnd = [true];
  readonly #firstLive = [NONE];
  readonly #firstWaiting = [NONE];
  // By edge. An edge waits on its target and its callee until both can end, and is then live.
  readonly #sources: number[] = [];
  readonly #labels: number[] = [];
  readonly #targets: number[] = [];
  readonly #links: number[] = [];

  /** `name` is the option that is being compiled, for errors. */
  constructor(name: string) {
    this.#name = name;
    this.budget = new Budget(MAX_STEPS, `compiling ${name}`);
  }

  state(): number {
    this.budget.spend(1);
    this.#firstLive.push(NONE);
    this.#firstWaiting.push(NONE);
    return this.#canEnd.push(false) - 1;
  }

  /** Whether some text leads from the state to `END`, by the edges so far. */
  canEnd(state: number): boolean {
    return this.#canEnd[state] as boolean;
  }

  bytes(from: number, lowest: number, highest: number, to = this.state()): number {
    return this.#add(from, BYTE, 256 * lowest + highest, to);
  }

  skip(from: number, to = this.state()): number {
    return this.#add(from, SKIP, 0, to);
  }

  /** The caller must see to it that a count which passes here can also reach the end. */
  count(from: number, limit: number, to = this.state()): number {
    return limit < 1 ? to : this.#add(from, COUNT, Math.min(limit, MAX_ARGUMENT), to);
  }

  call(from: number, rule: number, to = this.state()): number {
    return this.#add(from, CALL, rule, to);
  }

  callNew(from: number, rule: number, to = this.state()): number {
    return this.#add(from, CALL_NEW, rule, to);
  }

  ifNew(from: number, rule: number, to = this.state()): number {
    return this.#add(from, IF_NEW, rule, to);
  }

  text(from: number, text: string, to = this.state()): number {
    if (text === '') return this.skip(from, to);
    const bytes = Buffer.from(text);
    return bytes.reduce(
      (at, byte, index) => this.bytes(at, byte, byte, index === bytes.length - 1 ? to : undefined),
      from,
    );
  }

  /** Any one of the texts. They share their starts, so that a long list is as quick to match as a short one. */
  texts(from: number, texts: readonly string[], to = this.state()): number {
    const children = new Map<number, number>();
    const child = (at: number, byte: number) => memo(children, 256 * at + byte, () => this.state());
    const ends = new Set<number>();
    for (const text of texts) {
      this.budget.spend(text.length);
      ends.add(Buffer.from(text).reduce(child, from));
    }
    for (const [key, next] of children) {
      const at = Math.floor(key / 256);
      const isInList = texts.length >= LONG_LIST && at !== from && !ends.has(at);
      this.#add(at, BYTE, 257 * (key % 256) + (isInList ? IN_LIST : 0), next);
    }
    for (const end of ends) this.skip(end, to);
    return to;
  }

  /** The states that lie between `start` and `END`, numbered anew. */
  finish(start: number): Grammar {
    const numbers = new Map([[END, END]]);
    const numberOf = (state: number) => memo(numbers, state, () => numbers.size);
    const [firstEdges, labels, targets]: [number[], number[], number[]] = [[0], [], []];
    const first = numberOf(start);
    for (const state of numbers.keys()) {
      for (let edge = this.#firstLive[state] as number; edge !== NONE; edge = this.#links[edge] as number) {
        const label = this.#labels[edge] as number;
        const kind = label & KIND_MASK;
        labels.push(kind >= CALL ? (numberOf(label >> KIND_BITS) << KIND_BITS) | kind : label);
        targets.push(numberOf(this.#targets[edge] as number));
      }
      firstEdges.push(labels.length);
    }
    this.budget.spend(labels.length);
    return {
      start: first,
      firstEdges: new Int32Array(firstEdges),
      labels: new Int32Array(labels),
      targets: new Int32Array(targets),
      bannedTokens: new Int32Array(),
    };
  }

  #add(from: number, kind: number, argument: number, to: number): number {
    if (this.#labels.length === MAX_EDGES)
      throw new RangeError(`${this.#name} compiles to more than the limit of ${MAX_EDGES} edges`);
    this.#sources.push(from);
    this.#labels.push((argument << KIND_BITS) | kind);
    this.#targets.push(to);
    const edges = [this.#links.push(NONE) - 1];
    for (let edge = edges.pop(); edge !== undefined; edge = edges.pop()) this.#file(edge, edges);
    return to;
  }

  /** Puts an edge into the list where it now belongs. Those that were waiting for it go into `woken`. */
  #file(edge: number, woken: number[]): void {
    const source = this.#sources[edge] as number;
    const label = this.#labels[edge] as number;
    const callee = (label & KIND_MASK) >= CALL ? label >> KIND_BITS : END;
    const needed = this.canEnd(callee) ? (this.#targets[edge] as number) : callee;
    const isLive = this.canEnd(needed);
    const [firsts, owner] = isLive ? [this.#firstLive, source] : [this.#firstWaiting, needed];
    this.#links[edge] = firsts[owner] as number;
    firsts[owner] = edge;
    if (!isLive || this.canEnd(source)) return;
    this.#canEnd[source] = true;
    for (let next = this.#firstWaiting[source] as number; next !== NONE; next = this.#links[next] as number)
      woken.push(next);
  }
}
