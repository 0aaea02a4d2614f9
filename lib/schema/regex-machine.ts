// Runs a regular expression a character at a time, with no backtracking. A state is the set of all threads. A thread
// that passes a look-ahead takes it along as a debt, which is itself a state, and is settled as the text goes on.
import type { Budget } from '../grammar/budget.js';
import { type CharSet, includes } from '../grammar/char-set.js';
import { memo } from '../grammar/memo.js';
import { ahead, oneOf, type Regex, START, WORD } from './regex.js';

type Node = { id: number } & (
  | { kind: 'match' }
  | { kind: 'set'; set: CharSet; next: Node }
  | { kind: 'fork'; nexts: Node[] }
  | { kind: 'ahead'; item: Node; isNegated: boolean; next: Node }
  | { kind: 'after'; start?: Node; word?: Node; other?: Node }
);
/** What comes before a place in the text. */
type Before = 'start' | 'word' | 'other';

interface Debt {
  state: MachineState;
  isNegated: boolean;
}

interface Thread {
  node: Node;
  debts: readonly Debt[];
}

export interface MachineState {
  readonly id: number;
  readonly threads: readonly Thread[];
  /** Whether the text matches if it ends here. */
  readonly accepts: boolean;
  /** Whether it matches whatever follows, if that is plain already. */
  readonly verdict: boolean | undefined;
  /** Characters that are alike in all these sets lead to the same state. */
  readonly sets: ReadonlySet<CharSet>;
}

const MATCH: Node = { id: 0, kind: 'match' };
const debtKey = ({ state, isNegated }: Debt) => 2 * state.id + Number(isNegated);
const threadKey = ({ node, debts }: Thread) => `${node.id}:${debts.map(debtKey)}`;

function isAnchored(regex: Regex | undefined): boolean {
  if (regex?.kind === 'choice') return regex.items.every(isAnchored);
  return regex?.kind === 'sequence' ? isAnchored(regex.items[0]) : regex === START;
}

/** Adds a pending look-ahead to `debts`. Returns undefined if that look-ahead has already failed. */
function owing(debts: readonly Debt[], debt: Debt): readonly Debt[] | undefined {
  if (debt.state.verdict !== undefined) return debt.state.verdict === debt.isNegated ? undefined : debts;
  if (debts.some((other) => debtKey(other) === debtKey(debt))) return debts;
  return [...debts, debt].sort((a, b) => debtKey(a) - debtKey(b));
}

export class RegexMachine {
  readonly start: MachineState;
  readonly #budget: Pick<Budget, 'spend'>;
  readonly #states = new Map<string, MachineState>();
  readonly #starts = new Map<string, MachineState>();
  readonly #moves = new Map<number, MachineState>();
  #nodes = 0;
  #seesWords = false;

  constructor(regex: Regex, budget: Pick<Budget, 'spend'>) {
    this.#budget = budget;
    const first = this.#node(regex, MATCH);
    const search: Node = { id: ++this.#nodes, kind: 'fork', nexts: [first] };
    if (!isAnchored(regex)) search.nexts.push(this.#node(oneOf([[0, 0x10ffff]]), search));
    this.start = this.#startOf(search, 'start');
  }

  matches(text: string): boolean {
    let state = this.start;
    for (const character of text) {
      if (state.verdict !== undefined) break;
      state = this.next(state, character.codePointAt(0) as number);
    }
    return state.accepts;
  }

  next(state: MachineState, code: number): MachineState {
    this.#budget.spend(1);
    return memo(this.#moves, state.id * 2 ** 21 + code, () => {
      this.#budget.spend(state.threads.length / 8);
      const moved: Thread[] = [];
      for (const { node, debts: before } of state.threads) {
        if (node.kind === 'set' && !includes(node.set, code)) continue;
        let debts: readonly Debt[] | undefined = [];
        for (const { state, isNegated } of before)
          debts &&= owing(debts, { state: this.next(state, code), isNegated });
        if (debts) moved.push({ node: node.kind === 'set' ? node.next : node, debts });
      }
      return this.#close(moved, this.#seesWords && includes(WORD, code) ? 'word' : 'other');
    });
  }

  /** The first node of `regex`, which goes on to `next`. */
  #node(regex: Regex, next: Node): Node {
    this.#budget.spend(1);
    const id = ++this.#nodes;
    switch (regex.kind) {
      case 'set':
        return { id, kind: 'set', set: regex.set, next };
      case 'sequence':
        return regex.items.reduceRight((later: Node, item) => this.#node(item, later), next);
      case 'choice':
        return { id, kind: 'fork', nexts: regex.items.map((item) => this.#node(item, next)) };
      case 'ahead':
        return { id, kind: 'ahead', item: this.#node(regex.item, MATCH), isNegated: regex.isNegated, next };
      case 'start':
        return { id, kind: 'after', start: next };
      case 'boundary': {
        this.#seesWords = true;
        const other = this.#node(ahead(oneOf(WORD), regex.isNegated), next);
        return {
          id,
          kind: 'after',
          start: other,
          other,
          word: this.#node(ahead(oneOf(WORD), !regex.isNegated), next),
        };
      }
      case 'repeat': {
        let first = next;
        if (regex.max === Infinity) {
          first = { id, kind: 'fork', nexts: [next] };
          first.nexts.push(this.#node(regex.item, first));
        } else {
          for (let left = regex.max - regex.min; left > 0; left--)
            first = { id: ++this.#nodes, kind: 'fork', nexts: [next, this.#node(regex.item, first)] };
        }
        for (let left = regex.min; left > 0; left--) first = this.#node(regex.item, first);
        return first;
      }
    }
  }

  #startOf(node: Node, before: Before): MachineState {
    return memo(this.#starts, `${node.id} ${before}`, () => this.#close([{ node, debts: [] }], before));
  }

  #close(pending: Thread[], before: Before): MachineState {
    const visited = new Set<string>();
    const threads = new Map<string, Thread>();
    for (let thread = pending.pop(); thread; thread = pending.pop()) {
      const { node, debts } = thread;
      this.#budget.spend(1 + debts.length);
      const key = threadKey(thread);
      if (visited.has(key)) continue;
      visited.add(key);
      if (node.kind === 'fork') {
        for (const next of node.nexts) pending.push({ node: next, debts });
      } else if (node.kind === 'after') {
        const next = node[before];
        if (next) pending.push({ node: next, debts });
      } else if (node.kind === 'ahead') {
        const more = owing(debts, { state: this.#startOf(node.item, before), isNegated: node.isNegated });
        if (more) pending.push({ node: node.next, debts: more });
      } else if (node === MATCH && debts.length === 0) {
        return this.#state(new Map([[key, thread]]), true);
      } else {
        threads.set(key, thread);
      }
    }
    return this.#state(threads, threads.size === 0 ? false : undefined);
  }

  #state(byKey: Map<string, Thread>, verdict: boolean | undefined): MachineState {
    return memo(this.#states, [...byKey.keys()].sort().join(' '), () => {
      const threads = [...byKey.values()];
      const sets = new Set(this.#seesWords ? [WORD] : []);
      for (const { node, debts } of threads) {
        if (node.kind === 'set') sets.add(node.set);
        for (const { state } of debts) {
          this.#budget.spend(state.sets.size / 8);
          for (const set of state.sets) sets.add(set);
        }
      }
      const accepts = threads.some(
        ({ node, debts }) =>
          node === MATCH && debts.every(({ state, isNegated }) => state.accepts !== isNegated),
      );
      return { id: this.#states.size, threads, accepts, verdict, sets };
    });
  }
}
