/**
 * Runs asynchronous work on an array that no caller can transfer or shrink meanwhile, and then fills `out`
 * if there is one.
 */
export async function computeInto(
  out: Float32Array | undefined,
  length: number,
  work: (result: Float32Array) => Promise<void>,
): Promise<Float32Array> {
  const result = new Float32Array(out?.length ?? length);
  await work(result);
  if (out === undefined) return result;
  if (out.length !== result.length) {
    throw new RangeError(
      `out must keep its length, ${result.length}, until the call ends, got ${out.length}`,
    );
  }
  out.set(result);
  return out;
}
