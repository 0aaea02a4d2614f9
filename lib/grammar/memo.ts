/** What `known` has for the key. If it has nothing, that is made and kept. */
export function memo<Key, Value>(known: Map<Key, Value>, key: Key, make: () => Value): Value {
  if (!known.has(key)) known.set(key, make());
  return known.get(key) as Value;
}
