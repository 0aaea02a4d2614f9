// The ways in which a text can so far be read. As in Earley's parser, all who call a rule at the same place in the
// text share one frame. So ambiguity does not multiply the stacks, and a rule may start with itself.
import type { Budget } from './budget.js';
import { memo } from './memo.js';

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

/** Gives equal frames the same id, so that a loop in the grammar comes back to a position that is known. */
export class Frames {
  readonly #ids = new Map<string, number>();
  #lastId = 0;

  /** Takes the new frames of one place in the text. Each gets its id after those of them that call it. */
  identify(opened: readonly Frame[]): void {
    const callees = new Map<Frame, Frame[]>();
    const unknownCallers = new Map<Frame, number>();
    for (const frame of opened) {
      for (const { frame: outer } of frame.callers) {
        if (!outer || outer.id > 0 || outer === frame) continue;
        memo(callees, outer, () => []).push(frame);
        unknownCallers.set(frame, (unknownCallers.get(frame) ?? 0) + 1);
      }
    }
    const ready = opened.filter((frame) => !unknownCallers.has(frame));
    for (const frame of ready) {
      frame.id = memo(this.#ids, `${frame.callers.map(keyOf).sort()}`, () => ++this.#lastId);
      for (const callee of callees.get(frame) ?? []) {
        const left = (unknownCallers.get(callee) as number) - 1;
        unknownCallers.set(callee, left);
        if (left === 0) ready.push(callee);
      }
    }
    // Rules that start with each other.
    for (const frame of opened) if (frame.id < 0) frame.id = ++this.#lastId;
  }

  forget(): void {
    this.#ids.clear();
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
