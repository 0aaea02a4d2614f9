import type { TransferHandle } from '../../binding.js';
import { addon } from '../addon.js';
import type { StoredFormat } from './format.js';

export interface SavePlan {
  /** How many of the path's tokens to save. */
  length: number;
  /** The bytes that are then left for checkpoints. */
  checkpointRoom: number;
}

/** The bytes that the cache has of a path's tokens, up to each chunk's end. */
function heldBytes(format: StoredFormat, transfer: TransferHandle, length: number): number[] {
  const sums: number[] = [];
  for (let begin = 0; begin < length; begin += format.chunkTokens) {
    const end = Math.min(length, begin + format.chunkTokens);
    const held = format.tokenGroups.filter(
      ({ index, storage }) => storage === 'full' || addon.holds(transfer, index, begin, end),
    );
    sums.push(held.reduce((sum, { unitBytes }) => sum + (end - begin) * unitBytes, sums.at(-1) ?? 0));
  }
  return sums;
}

/**
 * How much of a path fits in `room` bytes. If it must be cut and has checkpoints, it is cut at one of them,
 * since its windows and states could not resume elsewhere.
 */
export function planSave(
  format: StoredFormat,
  transfer: TransferHandle,
  length: number,
  room: number,
): SavePlan {
  const { chunkTokens, tokenBytes } = format;
  if (length * tokenBytes + format.checkpointBytes(length) <= room)
    return { length, checkpointRoom: room - length * tokenBytes };

  const held = heldBytes(format, transfer, length);
  const bytesUpTo = (end: number): number =>
    Math.min(end * tokenBytes, held[Math.ceil(end / chunkTokens) - 1] ?? 0);
  const checkpoints = addon.checkpoints(transfer).sort((a, b) => a - b);
  const ends =
    checkpoints.length > 0
      ? checkpoints
      : held.map((_, chunk) => Math.min(length, (chunk + 1) * chunkTokens));
  const end = ends.findLast((at) => bytesUpTo(at) + format.checkpointBytes(at) <= room) ?? 0;
  return { length: end, checkpointRoom: room - bytesUpTo(end) };
}
