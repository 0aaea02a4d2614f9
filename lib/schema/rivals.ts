// Which branches of a `oneOf` could share a value. Comparing every pair would take quadratic time, so branches are
// first told apart by a tag: their own values, or those of a key that they require.
import { memo } from '../grammar/memo.js';
import type { Logic } from './logic.js';
import type { Rule, Scalar, Term, Type } from './rules.js';
import { requiredKeys } from './shape.js';

type Tags = ReadonlySet<Scalar> | undefined;

function tagsOf(terms: readonly Term[], type: Type, logic: Logic): Tags[] {
  if (type !== 'object')
    return terms.map((term) => (type === 'array' ? undefined : logic.outlineOf(term).values));
  const byKey = new Map<string, Map<number, Tags>>();
  for (const [index, term] of terms.entries()) {
    for (const key of requiredKeys(term)) {
      const { types, values } = logic.outlineOf(logic.termAtKey(term, key));
      if (values && !types.includes('object') && !types.includes('array'))
        memo(byKey, key, () => new Map()).set(index, values);
    }
  }
  const variety = (tags: Map<number, Tags>) => {
    logic.budget.spend([...tags.values()].reduce((sum, values) => sum + (values?.size ?? 0) / 4, 0));
    return new Set(Array.from(tags.values(), (values) => JSON.stringify([...(values ?? [])]))).size;
  };
  const [best] = Array.from(byKey.values(), (tags) => ({ tags, variety: variety(tags) })).sort(
    (a, b) => b.variety - a.variety,
  );
  return terms.map((_, index) => best?.tags.get(index));
}

/** The branches that may hold a value of this type, each with the others that it must be made to fail. */
export function rivalsAmong(
  all: readonly Rule[],
  type: Type,
  logic: Logic,
): [branch: Rule, rivals: Rule[]][] {
  const branches = all.filter((branch) => logic.outlineOf(logic.termOf([branch])).types.includes(type));
  const tags = tagsOf(
    branches.map((branch) => logic.termOf([branch])),
    type,
    logic,
  );
  const untagged = [...branches.keys()].filter((index) => !tags[index]);
  const holders = new Map<Scalar, number[]>();
  for (const [index, values] of tags.entries()) {
    logic.budget.spend(values?.size ?? 0);
    for (const value of values ?? []) memo(holders, value, () => []).push(index);
  }
  return branches.map((branch, index) => {
    const own = tags[index];
    const groups = own
      ? [untagged, ...Array.from(own, (value) => holders.get(value) ?? [])]
      : [[...branches.keys()]];
    logic.budget.spend(groups.reduce((sum, { length }) => sum + length, 0));
    const others = [...new Set(groups.flat())].filter((other) => other !== index);
    return [branch, others.map((other) => branches[other] as Rule)];
  });
}
