const POOL_SIZE = 2 ** 24;

let pool = new Float32Array(0);
let cursor = 0;

function normal(): number {
  return Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
}

/** N(0, 1) values that must not be written. Drawing hundreds of megabytes is slow, so calls share a pool. */
export function normals(length: number): Float32Array {
  if (length > pool.length) {
    pool = new Float32Array(Math.max(length, POOL_SIZE));
    for (let i = 0; i < pool.length; i++) pool[i] = normal();
  }
  if (cursor + length > pool.length)
    cursor = Math.floor((Math.random() * Math.min(pool.length - length, 2 ** 16)) / 16) * 16;
  cursor += length;
  return pool.subarray(cursor - length, cursor);
}

/** For each of `tokens` rows, distinct runs of positions below `context`, in ascending order. */
export function randomSelection(
  tokens: number,
  context: number,
  { keys, run }: { keys: number; run: number },
): Int32Array {
  const selected = new Int32Array(tokens * keys);
  for (let token = 0; token < tokens; token++) {
    const runs = new Set<number>();
    while (runs.size < keys / run) runs.add(Math.floor(Math.random() * Math.floor(context / run)));
    const starts = Int32Array.from(runs).sort();
    for (let i = 0; i < keys; i++)
      selected[token * keys + i] = (starts[Math.floor(i / run)] ?? 0) * run + (i % run);
  }
  return selected;
}
