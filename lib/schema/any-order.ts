// Lets a call's arguments come in any order. In a fixed one, a model that wrote a later key first could never go back.
import { END } from '../grammar/grammar.js';
import { memo } from '../grammar/memo.js';
import type { Writing } from './writing.js';

/** The grammar has states for each subset of this many keys. Other optional keys may repeat, and the last counts. */
const MAX_TRACKED = 5;

export interface Member {
  /** Of the key with its value. */
  rule: number;
  isRequired: boolean;
}

export interface Place {
  state: number;
  isFirst: boolean;
  /** Whether every required member has come. */
  isComplete: boolean;
}

/**
 * Calls `visit` for each place between members, with the members that may come there and the place after each.
 * Returns the first place's state. More required members than can be tracked keep their order.
 */
export function overPlaces(
  members: readonly Member[],
  { builder }: Writing,
  visit: (place: Place, moves: [rule: number, next: Place][]) => void,
): number {
  const required = members.filter(({ isRequired }) => isRequired);
  const optional = members.filter(({ isRequired }) => !isRequired);
  const isOrdered = required.length > MAX_TRACKED;
  const tracked = [...required, ...optional.splice(0, isOrdered ? 0 : MAX_TRACKED - required.length)];
  const anyOther = builder.state();
  for (const { rule } of optional) builder.call(anyOther, rule, END);

  // A place's number has a bit for each tracked member that has come, or counts them if they are ordered.
  const all = isOrdered ? required.length : 2 ** required.length - 1;
  const first = { state: builder.state(), isFirst: true, isComplete: all === 0 };
  const places = new Map<number, Place>([[-1, first]]);
  const placeOf = (number: number) =>
    memo(places, number, () => ({
      state: builder.state(),
      isFirst: false,
      isComplete: isOrdered ? number === all : (number & all) === all,
    }));
  for (const [key, place] of places) {
    const number = Math.max(key, 0);
    const moves = isOrdered
      ? tracked.slice(number, number + 1).map(({ rule }): [number, Place] => [rule, placeOf(number + 1)])
      : tracked.flatMap(({ rule }, bit): [number, Place][] =>
          number & (1 << bit) ? [] : [[rule, placeOf(number | (1 << bit))]],
        );
    visit(place, optional.length > 0 ? [...moves, [anyOther, placeOf(number)]] : moves);
  }
  return first.state;
}
