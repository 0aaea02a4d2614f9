import { hasTexts } from '../grammar/count-texts.js';
import { END } from '../grammar/grammar.js';
import { ofKind } from './rules.js';
import type { Shape } from './shape.js';
import { MAX_DISTINCT, type Writing } from './writing.js';

/** A set's items cannot take the quick way through a long list of texts. */
const MAX_CHOICES = 2000;

/** The rule for the items of a set, if the array is one and that can be enforced. */
function memberRule({ rules, low, high }: Shape, tupleLength: number, writing: Writing): number | undefined {
  const { builder, policy } = writing;
  const [unique] = ofKind(rules, 'unique');
  if (!unique || high < 2) return undefined;
  const all = writing.shapes.of(writing.logic.termAtIndex(rules, 0));
  const isScalar = ({ type }: Shape) => type !== 'object' && type !== 'array';
  // Items of no stated type are written as scalars.
  if (tupleLength > 0 || all.some((shape) => !isScalar(shape) && (shape.isTyped || shape.rules.length > 0)))
    policy.refuse(unique, 'its items are a tuple, or may be objects or arrays');
  else if (all.reduce((sum, { values }) => sum + (values?.size ?? 0), 0) > MAX_CHOICES)
    policy.refuse(unique, `its items are one of more than the limit of ${MAX_CHOICES} constants`);
  else if (low > MAX_DISTINCT) policy.refuse(unique, `it needs more than the limit of ${MAX_DISTINCT} items`);
  else {
    const rule = builder.state();
    writing.scalars.add(rule, all, { ...writing.notation.strings, isCanonical: true }, policy);
    return low < 2 || hasTexts(builder.finish(rule), low, builder.budget) ? rule : builder.state();
  }
  return undefined;
}

/** Adds a shape's arrays from `from` to `END`. */
export function addArrays(from: number, shape: Shape, writing: Writing): void {
  const { builder, logic } = writing;
  const { rules, low } = shape;
  const tuples = ofKind(rules, 'items');
  const tupleLength = tuples.reduce((most, { first }) => Math.max(most, first.length), 0);
  const member = memberRule(shape, tupleLength, writing);
  const high = Math.min(shape.high, member === undefined ? Infinity : MAX_DISTINCT);
  const rest = member ?? writing.ruleOf(logic.termAtIndex(rules, tupleLength));

  /** An item after `count` others, with its comma. */
  function addItem(state: number, count: number, to?: number): number {
    let at = high === Infinity ? state : builder.count(state, high);
    if (count > 0) at = writing.mark(member === undefined ? at : builder.ifNew(at, member), ',');
    at = writing.blanks(at);
    if (member !== undefined) return builder.callNew(at, member, to);
    return builder.call(at, count < tupleLength ? writing.ruleOf(logic.termAtIndex(rules, count)) : rest, to);
  }

  let at = builder.text(from, '[');
  const listed = Math.max(tupleLength, low, 1);
  for (let count = 0; count < listed; count++) {
    if (count >= low) writing.mark(at, ']', END);
    at = addItem(at, count);
  }
  writing.mark(at, ']', END);
  addItem(at, listed, at);
}
