// The ways for a shape to fail one keyword, as rules to add to it. Where not all the ways can be put as rules, some
// are left out. That allows fewer values, and never a wrong one.
import { above, below } from './decimal.js';
import type { Logic } from './logic.js';
import { exactly } from './regex.js';
import {
  MAX_MINIMUM,
  NOTHING,
  ofKind,
  propertyRule,
  type Rule,
  type RuleOf,
  rangeRule,
  requiredRule,
  ruleAt,
} from './rules.js';
import { namedKeys, requiredKeys, type Shape, takesAnyKey } from './shape.js';

export interface Failures {
  /** Each list is one way. */
  ways: Rule[][];
  /** Whether there is a single way, and it rules out none of the values that the shape would write. */
  isFree?: boolean;
}

const ALREADY: Failures = { ways: [[]], isFree: true };
const NEVER: Failures = { ways: [] };

/**
 * The ways to fail a rule, which must be a single keyword whose outline allows the shape's type. `path` names the
 * keyword that requires the failure.
 */
export function failuresOf(shape: Shape, rule: Rule, path: string, logic: Logic): Failures {
  const { type, values, low, high } = shape;
  if (rule.kind === 'types' || rule.kind === 'unenforceable' || ('type' in rule && rule.type !== type))
    return NEVER;
  if (rule.kind === 'text' && rule.format)
    return failuresOf(shape, { ...rule, regex: rule.format.mark, format: undefined }, path, logic);
  if (values) {
    logic.budget.spend(values.size / 4);
    const left = [...values].filter(
      (value) => !(rule.kind === 'values' ? rule.values.has(value) : logic.holds(rule, value)),
    );
    return left.length === values.size
      ? ALREADY
      : { ways: [[ruleAt(path, { kind: 'values', values: new Set(left) })]] };
  }
  switch (rule.kind) {
    case 'values':
      logic.budget.spend(rule.values.size);
      return otherValues(shape, rule, path);
    case 'range': {
      if (high < rule.low || low > rule.high) return ALREADY;
      const [under, over] =
        type === 'number' ? [below(rule.low), above(rule.high)] : [rule.low - 1, rule.high + 1];
      const ways = [
        ...(rule.low > low ? [rangeRule(path, type, low, under)] : []),
        ...(rule.high < high && (type === 'number' || over <= MAX_MINIMUM)
          ? [rangeRule(path, type, over)]
          : []),
      ];
      return { ways: ways.map((way) => [way]) };
    }
    case 'step':
      // What is not an integer is no multiple of one.
      return rule.step.exponent < 0
        ? NEVER
        : { ways: [[ruleAt(path, { kind: 'fractional', type: 'number' })]] };
    case 'text':
      return { ways: [[ruleAt(path, { ...rule, must: !rule.must })]] };
    case 'required':
      return missingKeys(shape, rule, path, logic);
    case 'properties':
      return wrongProperties(shape, rule, path, logic);
    case 'items':
      return wrongItems(shape, rule, path, logic);
    default:
      return NEVER;
  }
}

function otherValues({ type }: Shape, { values }: RuleOf<'values'>, path: string): Failures {
  if (type === 'string') {
    const regex = exactly([...values].filter((value) => typeof value === 'string'));
    return { ways: [[ruleAt(path, { kind: 'text', type, regex, must: false })]] };
  }
  const numbers = [...values].filter((value) => typeof value === 'number').sort((a, b) => a - b);
  const gaps = [-Infinity, ...numbers].map((number, index) =>
    rangeRule(path, type, above(number), below(numbers[index] ?? Infinity)),
  );
  return { ways: gaps.map((gap) => [gap]) };
}

function missingKeys({ rules }: Shape, { keys }: RuleOf<'required'>, path: string, logic: Logic): Failures {
  const [named, required] = [namedKeys(rules), requiredKeys(rules)];
  logic.budget.spend(named.size + keys.length);
  const lacking = (key: string) => [propertyRule(path, key, NOTHING)];
  const optional = keys.filter((key) => !required.has(key));
  if (optional.some((key) => logic.isImpossible(logic.termAtKey(rules, key)))) return ALREADY;
  const isClosed =
    !takesAnyKey(rules) && ofKind(rules, 'properties').every(({ patterns }) => patterns.length === 0);
  const unwritten = optional.find((key) => isClosed && !named.has(key));
  return unwritten === undefined
    ? { ways: optional.map(lacking) }
    : { ways: [lacking(unwritten)], isFree: true };
}

function wrongProperties({ rules }: Shape, rule: RuleOf<'properties'>, path: string, logic: Logic): Failures {
  const required = requiredKeys(rules);
  const ways: Rule[][] = [];
  for (const key of new Set([...namedKeys(rules), ...(takesAnyKey(rules) ? rule.listed.keys() : [])])) {
    const [own, theirs] = [logic.termAtKey(rules, key), logic.termAtKey([rule], key)];
    if (theirs.every((part) => own.includes(part)) || logic.isImpossible(own)) continue;
    const opposite = logic.isImpossible([...own, ...theirs]) ? undefined : logic.oppositeOf(theirs, path);
    if (!opposite && required.has(key)) return ALREADY;
    ways.push([requiredRule(path, [key]), ...(opposite ? [propertyRule(path, key, opposite)] : [])]);
  }
  return { ways };
}

/** Past the tuple, only the first item is made to differ. */
function wrongItems({ rules, low }: Shape, rule: RuleOf<'items'>, path: string, logic: Logic): Failures {
  const anything = ruleAt(path, { kind: 'all', rules: [] });
  const ways: Rule[][] = [];
  for (let index = 0; index <= rule.first.length; index++) {
    const [own, theirs] = [logic.termAtIndex(rules, index), logic.termAtIndex([rule], index)];
    if (theirs.every((part) => own.includes(part))) continue;
    const way = [rangeRule(path, 'array', index + 1)];
    if (!logic.isImpossible([...own, ...theirs])) {
      logic.budget.spend(index);
      const first = [...Array<Rule>(index).fill(anything), logic.oppositeOf(theirs, path)];
      way.push(ruleAt(path, { kind: 'items', type: 'array', first, rest: undefined }));
    } else if (index < low) {
      return ALREADY;
    }
    ways.push(way);
  }
  return { ways };
}
