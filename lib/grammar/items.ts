// The ways in which a text can so far be read. As in Earley's parser, all who call a rule at the same place in the
// text share one frame. So ambiguity does not multiply the stacks, and a rule may start with itself.
import type { Budget } from './budget.js';

/** A call of a rule, with the places to which it returns. */
export interface Frame {
  /** Negative while callers may still be added. */
  id: number;
  readonly callers: Item[];
}

/** The texts that `CALL_NEW` has read in one call, the latest first. A character stands for a byte. */
export interface Seen {
  readonly id: number;
  readonly text: string;
  readonly earlier: Seen | undefined;
}

/** A `CALL_NEW` that is under way. */
export interface NewText {
  /** The callee's own position. */
  readonly position: number;
  /** Where the text starts in the reply. */
  readonly start: number;
  /** The earlier texts that it could still repeat. */
  readonly rivals: readonly string[];
  /** How much of them it has repeated. */
  readonly matched: number;
}

export interface Item {
  readonly state: number;
  readonly frame: Frame | undefined;
  readonly count: number;
  readonly seen: Seen | undefined;
  /** If this is set, `state` is where the item goes on after that text. */
  readonly newText: NewText | undefined;
}

/** Every item is made here, so that V8 sees one layout. */
export function itemAt(state: number, frame?: Frame, count = 0, seen?: Seen, newText?: NewText): Item {
  return { state, frame, count, seen, newText };
}

export function keyOf({ state, frame, count, seen, newText }: Item): string {
  const key = `${state} ${frame?.id ?? 0} ${count} ${seen?.id ?? 0}`;
  if (!newText) return key;
  const { position, start, rivals, matched } = newText;
  return `${key} ${position} ${start} ${JSON.stringify(rivals[0]?.slice(0, matched))}`;
}

/** Gives equal frames one identity, so that a loop in the grammar comes back to a position that is known. */
export class Frames {
  readonly #known = new Map<string, ReadonlyMap<number, Frame>>();
  #lastId = 0;

  /** `opened` has the new frames of one place in the text, by rule. They may refer to each other. */
  share(opened: ReadonlyMap<number, Frame>, items: Item[]): Item[] {
    if (opened.size === 0) return items;
    const parts = Array.from(opened, ([rule, { callers }]) => `${rule}:${callers.map(keyOf).sort()}`);
    const key = parts.sort().join(';');
    const known = this.#known.get(key);
    if (known) {
      return items.map((item) => {
        const { state, frame, count, seen, newText } = item;
        return frame && frame.id < 0 ? itemAt(state, known.get(~frame.id), count, seen, newText) : item;
      });
    }
    for (const frame of opened.values()) frame.id = ++this.#lastId;
    this.#known.set(key, opened);
    return items;
  }

  forget(): void {
    this.#known.clear();
  }
}

/** Spends a step on each caller that the items keep in memory. */
export function weighStacks(items: readonly Item[], budget: Budget): void {
  const frames = new Set(items.map(({ frame }) => frame));
  for (const frame of frames) {
    budget.spend(frame?.callers.length ?? 0);
    for (const caller of frame?.callers ?? []) frames.add(caller.frame);
  }
}
