// A sentinel is added to each message, to find where it ends in the rendered prompt. A message cannot forge one:
// escaping puts a break only inside a marker, and no marker has this character.
import { BREAK } from './markers.js';

export const SENTINEL = `${BREAK}\uFDD2`;
/** Matches a sentinel, and captures its message's index. */
export const SENTINELS = new RegExp(`${SENTINEL}(\\d+)\uFDD2`, 'g');

export const sentinel = (index: number) => `${SENTINEL}${index}\uFDD2`;

/** The same messages or text, as they are and with sentinels. */
export interface Twins<Value> {
  plain: Value;
  measured: Value;
}
