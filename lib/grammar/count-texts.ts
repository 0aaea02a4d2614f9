import { Automaton, DEAD } from './automaton.js';
import type { Budget } from './budget.js';
import type { Grammar } from './grammar.js';

/** Whether the grammar, which has no `CALL_NEW`, allows at least this many texts. */
export function hasTexts(grammar: Grammar, wanted: number, budget: Budget): boolean {
  const automaton = new Automaton(grammar);
  // Each position in the queue leads to a text of its own, since there are no dead ends.
  const queue = [automaton.start()];
  let whole = 0;
  for (const [index, position] of queue.entries()) {
    if (position === DEAD) break;
    if (whole + queue.length - index >= wanted) return true;
    budget.spend(256);
    if (automaton.accepts(position)) whole++;
    for (let byte = 0; byte < 256; byte++) {
      const next = automaton.next(position, byte, 0);
      if (next !== DEAD) queue.push(next);
    }
  }
  return whole >= wanted;
}
