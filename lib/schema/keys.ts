// The keys that an object may have, and what each asks of its value.
import { charSet, union } from '../grammar/char-set.js';
import { exactly, oneOf, SPACE, Unreadable } from './regex.js';
import { ofKind, type Rule, type Term } from './rules.js';
import { namedKeys, requiredKeys, type Shape, takesAnyKey } from './shape.js';
import type { Quoting } from './strings.js';
import type { Writing } from './writing.js';

export interface NamedKey {
  key: string;
  term: Term;
  isRequired: boolean;
}

/** Keys that no rule names, and that all ask the same of their values. */
export interface OtherKeys {
  /** It starts after the opening quote. */
  rule: number;
  term: Term;
}

/** What a key without quotes cannot have. */
const NOT_BARE = oneOf(union([...SPACE, ...charSet('\0-\x1f:,{}[]<"\'')]));
const NOT_WORD = oneOf(union([...SPACE, ...charSet('\0-,/:-@[-^`{-\x7f')]));
const BARE: Quoting = { quote: '', escapes: false };

export const canBeBare = (key: string, { logic }: Writing) => key !== '' && !logic.matches(NOT_BARE, key);

function nameShapes(rules: Term, { logic, shapes }: Writing): Shape[] {
  const term = logic.termOf(ofKind(rules, 'names').map(({ rule }) => rule));
  return shapes.of(term).filter(({ type }) => type === 'string');
}

/** In the order in which they are written. Undefined if one that is required is not allowed. */
export function namedKeysOf({ rules }: Shape, writing: Writing): NamedKey[] | undefined {
  const { logic, shapes } = writing;
  const names = nameShapes(rules, writing);
  const required = requiredKeys(rules);
  const mayAdd =
    takesAnyKey(rules) || ofKind(rules, 'properties').some(({ patterns }) => patterns.length > 0);
  const enumerated = mayAdd ? (names.flatMap(({ values = [] }) => [...values]) as string[]) : [];
  const keys = new Set([...namedKeys(rules), ...enumerated]);
  const allowed = new Set(
    names.flatMap((name) => shapes.among(name, keys).flatMap(({ values = [] }) => [...values])),
  );
  if ([...required].some((key) => !allowed.has(key))) return undefined;
  return [...keys]
    .filter((key) => allowed.has(key))
    .map((key) => ({ key, term: logic.termAtKey(rules, key), isRequired: required.has(key) }));
}

/**
 * No such key equals one that a rule names, however it is escaped. So none can replace a named property's value
 * when the object is parsed. With `isWord` it has no quotes, and no punctuation but `-`, `.` and `_`.
 */
export function otherKeysOf(
  { rules }: Shape,
  isCanonical: boolean,
  writing: Writing,
  isWord = false,
): OtherKeys[] {
  const { logic, scalars, notation, policy } = writing;
  const isBare = isWord || notation.hasBareKeys;
  const all = ofKind(rules, 'properties');
  const patterns = all.flatMap((rule) => rule.patterns);
  const isShut = ({ patterns, others }: (typeof all)[number]) =>
    patterns.length === 0 && others && logic.isImpossible(logic.termOf([others]));
  if (all.some(isShut) || (patterns.length === 0 && !takesAnyKey(rules))) return [];

  const names = nameShapes(rules, writing);
  const named = new Set([
    ...all.flatMap(({ listed }) => [...listed.keys()]),
    ...requiredKeys(rules),
    ...(names.flatMap(({ values = [] }) => [...values]) as string[]),
  ]);
  const conditions = [
    ...patterns.map(([regex]) => ({ regex, must: undefined })),
    ...(named.size > 0 ? [{ regex: exactly(named), must: false }] : []),
    ...(isBare ? [{ regex: isWord ? NOT_WORD : NOT_BARE, must: false }] : []),
  ];
  const quoting = {
    ...(isBare ? BARE : notation.strings),
    ...(isCanonical && { isCanonical }),
  };

  /** `matched` says which of the patterns match. */
  function termOf(matched: string): Term {
    let index = 0;
    return logic.termOf(
      all.flatMap(({ patterns, others }): Rule[] => {
        const matching = patterns.filter(() => matched[index++] === '1').map(([, rule]) => rule);
        return matching.length > 0 || !others ? matching : [others];
      }),
    );
  }

  try {
    return names.flatMap((name) => {
      if (name.values) return [];
      const texts = scalars.textsOf(
        { ...name, low: Math.max(name.low, Number(isBare)) },
        quoting,
        policy,
        conditions,
      );
      return [...new Set(texts.states.flatMap(({ matched }) => matched ?? []))].flatMap((matched) => {
        const term = termOf(matched);
        const isWanted = takesAnyKey(rules) || matched.slice(0, patterns.length).includes('1');
        return isWanted && !logic.isImpossible(term)
          ? { rule: scalars.stringRule(texts, quoting, matched), term }
          : [];
      });
    });
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    policy.refuse(all.find(({ patterns }) => patterns.length > 0) ?? (rules[0] as Rule), error.message);
    return [];
  }
}
