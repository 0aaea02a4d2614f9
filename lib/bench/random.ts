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
