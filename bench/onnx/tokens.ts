import { createHash } from 'node:crypto';

/** Ordinary tokens of any vocabulary of 16,000 or more. Speed does not depend on which they are. */
export function tokensFor(label: string, length: number): number[] {
  const bytes = createHash('shake256', { outputLength: 2 * length })
    .update(label)
    .digest();
  return Array.from({ length }, (_, i) => 1000 + (bytes.readUInt16LE(2 * i) % 15_000));
}
