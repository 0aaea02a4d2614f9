// Runs a grammar as a deterministic automaton that is built as it is needed. A position is a set of items, and
// once a byte has been tried there, trying it again is one look into a table.
import { Budget } from './budget.js';
import {
  BYTE,
  CALL,
  CALL_NEW,
  COUNT,
  END,
  type Grammar,
  IF_NEW,
  KIND_BITS,
  KIND_MASK,
  SKIP,
} from './grammar.js';
import { type Frame, Frames, type Item, itemAt, keyOf, type NewText, weighStacks } from './items.js';
import { memo } from './memo.js';

export const UNKNOWN = 0;
/** The position after a byte that the grammar refuses. */
export const DEAD = 1;

/** The most work between two calls of `renew`. A step is about the work of visiting one item. */
const MAX_STEPS = 400_000;
/** The positions and the table are cleared after this many steps, which bounds their memory. */
const STEPS_KEPT = 100_000;
/** The steps charged for each new position. This also keeps the number of positions within the table's 16 bits. */
const POSITION_STEPS = 12;
/** The steps charged for one comparison. */
const GLANCE = 1 / 32;

interface Position {
  items: readonly Item[];
  accepts: boolean;
}

const NOWHERE: Position = { items: [], accepts: false };
const newBudget = () => new Budget(MAX_STEPS, 'following the grammar for one token');

export class Automaton {
  /** The position after a byte is at `256 * position + byte`. `next` may replace the array. */
  table = new Uint16Array(256 * 64);
  /** The bytes that have been read. The caller writes them, and `next` looks back at them for `CALL_NEW`. */
  text = Buffer.alloc(0);
  /** Counts the moves that depended on `text`, and so are not in the table. */
  textMoves = 0;
  readonly #grammar: Grammar;
  readonly #frames = new Frames();
  readonly #numbers = new Map<string, number>();
  #positions = [NOWHERE, NOWHERE];
  #budget = newBudget();
  #stepsKept = 0;
  #lastSeenId = 0;

  constructor(grammar: Grammar) {
    this.#grammar = grammar;
  }

  start(rule = this.#grammar.start): number {
    return this.#close([itemAt(rule)], 0);
  }

  accepts(position: number): boolean {
    return (this.#positions[position] as Position).accepts;
  }

  /** The position after the byte that is at `at` in `text`. */
  next(position: number, byte: number, at: number): number {
    return this.table[256 * position + byte] || this.#move(position, byte, at);
  }

  /** The state of the position's only item, if it has just one. */
  onlyState(position: number): number | undefined {
    const { items } = this.#positions[position] as Position;
    return items.length === 1 && !items[0]?.newText ? items[0]?.state : undefined;
  }

  /** Where the position's only item is once bytes have led it to `state`. The next byte goes to `at` in `text`. */
  jump(position: number, state: number, at: number): number {
    const { frame, count, seen } = (this.#positions[position] as Position).items[0] as Item;
    return this.#close([itemAt(state, frame, count, seen)], at);
  }

  /** Starts a new allowance of work. */
  renew(): void {
    this.#stepsKept += this.#budget.spent;
    this.#budget = newBudget();
  }

  get isFull(): boolean {
    return this.#stepsKept > STEPS_KEPT;
  }

  /** Forgets all positions but this one, and returns its new number. */
  keepOnly(position: number): number {
    const old = this.#positions;
    weighStacks((old[position] as Position).items, new Budget(MAX_STEPS, "the reply's nesting"));
    this.#positions = [NOWHERE, NOWHERE];
    this.#stepsKept = 0;
    this.#numbers.clear();
    this.#frames.forget();
    this.table.fill(UNKNOWN);
    const keep = (number: number): number => {
      const { items, accepts } = old[number] as Position;
      const kept = items.map(({ state, frame, count, seen, newText }) =>
        itemAt(state, frame, count, seen, newText && { ...newText, position: keep(newText.position) }),
      );
      return this.#number(kept, accepts);
    };
    return keep(position);
  }

  #move(position: number, byte: number, at: number): number {
    const { firstEdges, labels, targets } = this.#grammar;
    const { textMoves } = this;
    const moved: Item[] = [];
    // The bytes around this one that no edge tells from it.
    let [lowest, highest] = [0, 255];
    for (const item of (this.#positions[position] as Position).items) {
      if (item.newText) {
        this.#moveNewText(item, item.newText, byte, at, moved);
        [lowest, highest] = [byte, byte];
        continue;
      }
      const [start, end] = [firstEdges[item.state] as number, firstEdges[item.state + 1] as number];
      this.#budget.spend((end - start) * GLANCE);
      for (let edge = start; edge < end; edge++) {
        const label = labels[edge] as number;
        if ((label & KIND_MASK) !== BYTE) continue;
        const first = (label >> (KIND_BITS + 8)) & 255;
        const last = (label >> KIND_BITS) & 255;
        if (byte < first) highest = Math.min(highest, first - 1);
        else if (byte > last) lowest = Math.max(lowest, last + 1);
        else {
          lowest = Math.max(lowest, first);
          highest = Math.min(highest, last);
          moved.push(itemAt(targets[edge] as number, item.frame, item.count, item.seen));
        }
      }
    }
    const next = moved.length > 0 ? this.#close(moved, at + 1) : DEAD;
    if (textMoves === this.textMoves)
      this.table.fill(next, 256 * position + lowest, 256 * position + highest + 1);
    return next;
  }

  #moveNewText({ state, frame, count, seen }: Item, from: NewText, byte: number, at: number, moved: Item[]) {
    const position = this.next(from.position, byte, at);
    this.#budget.spend(GLANCE);
    if (position === DEAD) return;
    this.#budget.spend(from.rivals.length * GLANCE);
    const rivals = from.rivals.filter((rival) => rival.charCodeAt(from.matched) === byte);
    const newText = { position, start: from.start, rivals, matched: from.matched + 1 };
    if (this.#canDiffer(newText)) moved.push(itemAt(state, frame, count, seen, newText));
    if (!this.accepts(position) || rivals.some(({ length }) => length === newText.matched)) return;
    this.textMoves++;
    this.#budget.spend((at - from.start) * GLANCE * GLANCE);
    const text = this.text.toString('latin1', from.start, at + 1);
    moved.push(itemAt(state, frame, count, { id: ++this.#lastSeenId, text, earlier: seen }));
  }

  /** Whether one or more bytes can make this a whole text that is none of its rivals. */
  #canDiffer(newText: Omit<NewText, 'start'>): boolean {
    const pending = [newText];
    for (let next = pending.pop(); next; next = pending.pop()) {
      const { position, rivals, matched } = next;
      if (next !== newText && this.accepts(position) && rivals.every(({ length }) => length > matched))
        return true;
      if (rivals.length === 0) return (this.#positions[position] as Position).items.length > 0;
      this.#budget.spend(1 + rivals.length * GLANCE);
      const groups = new Map<number, string[]>();
      for (const rival of rivals) memo(groups, rival.charCodeAt(matched), () => []).push(rival);
      for (let byte = 0; byte < 256; byte++) {
        const after = this.next(position, byte, 0);
        if (after === DEAD) continue;
        const group = groups.get(byte);
        if (!group) return true;
        pending.push({ position: after, rivals: group, matched: matched + 1 });
      }
    }
    return false;
  }

  /** The position of these items and all that they reach without a byte. The next byte goes to `at` in `text`. */
  #close(pending: Item[], at: number): number {
    const { firstEdges, labels, targets } = this.#grammar;
    const visited = new Set<string>();
    const opened = new Map<number, Frame>();
    const returned = new Set<Frame>();
    const waiting: Item[] = [];
    let accepts = false;
    for (let item = pending.pop(); item; item = pending.pop()) {
      this.#budget.spend(1);
      if (visited.size === visited.add(keyOf(item)).size) continue;
      const { state, frame, count, seen } = item;
      if (item.newText) {
        waiting.push(item);
      } else if (state === END) {
        accepts ||= !frame;
        if (frame && !returned.has(frame)) for (const caller of frame.callers) pending.push(caller);
        if (frame) returned.add(frame);
      } else {
        let readsByte = false;
        const [start, end] = [firstEdges[state] as number, firstEdges[state + 1] as number];
        this.#budget.spend((end - start) * GLANCE);
        for (let edge = start; edge < end; edge++) {
          const kind = (labels[edge] as number) & KIND_MASK;
          const argument = (labels[edge] as number) >> KIND_BITS;
          const target = targets[edge] as number;
          if (kind === BYTE) readsByte = true;
          else if (kind === SKIP) pending.push(itemAt(target, frame, count, seen));
          else if (kind === COUNT && count < argument) pending.push(itemAt(target, frame, count + 1, seen));
          // A call that is a rule's last act needs no frame, so a rule that ends with itself is a loop.
          else if (kind === CALL && target === END) pending.push(itemAt(argument, frame));
          else if (kind === CALL) {
            const callee = memo(opened, argument, () => ({ id: ~argument, callers: [] }));
            const caller = itemAt(target, frame, count, seen);
            callee.callers.push(caller);
            pending.push(returned.has(callee) ? caller : itemAt(argument, callee));
          } else if (kind === CALL_NEW || kind === IF_NEW) {
            const newText = this.#startNewText(item, argument, at);
            if (newText)
              pending.push(itemAt(target, frame, count, seen, kind === IF_NEW ? undefined : newText));
          }
        }
        if (readsByte) waiting.push(item);
      }
    }
    if (opened.size > 0) this.#frames.identify([...opened.values()]);
    return this.#number(waiting, accepts);
  }

  #startNewText({ seen }: Item, rule: number, start: number): NewText | undefined {
    this.textMoves++;
    const rivals: string[] = [];
    for (let earlier = seen; earlier; earlier = earlier.earlier) rivals.push(earlier.text);
    const newText = { position: this.start(rule), start, rivals, matched: 0 };
    return this.#canDiffer(newText) ? newText : undefined;
  }

  #number(items: readonly Item[], accepts: boolean): number {
    if (items.length === 0 && !accepts) return DEAD;
    // Two items may have become equal when their frames got their ids.
    const unique = new Map(items.map((item) => [keyOf(item), item]));
    const key = `${accepts} ${[...unique.keys()].sort()}`;
    this.#budget.spend(key.length * GLANCE);
    return memo(this.#numbers, key, () => {
      this.#budget.spend(POSITION_STEPS);
      if (256 * this.#positions.length === this.table.length) {
        const { table } = this;
        this.table = new Uint16Array(2 * table.length);
        this.table.set(table);
      }
      return this.#positions.push({ items: [...unique.values()], accepts }) - 1;
    });
  }
}
