// The tokens of earlier texts and replies. Every key starts from the request's scope, so no scope learns of another.
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Format } from './formats/format.js';
import { parseJson } from './formats/json-call.js';
import { isObject } from './formats/schema-types.js';
import { ReplyParser } from './parser.js';
import type { Tool } from './types.js';

/** A key, an array's header and a place in the cache's tables. */
const ENTRY_BYTES = 400;

export function keyOf(...texts: string[]): string {
  const hash = createHash('sha256');
  for (const text of texts) hash.update(`${text.length}:`).update(text, 'utf16le');
  return hash.digest('base64');
}

const sortKeys = (_: string, value: unknown) =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

/**
 * Equal for two spellings of one reply. A template trims text and writes a call's arguments in its own way, so a
 * reply seldom comes back letter for letter.
 */
export function meaningOf(reply: string, format: Format, tools: readonly Tool[]): string {
  const parser = new ReplyParser(format, { tools, lead: '' });
  const said = { text: '', reasoning: '' };
  const calls: [name: string, json: string][] = [];
  for (const event of [...parser.push(reply), ...parser.end()]) {
    if (event.type === 'toolCall') calls.push([event.name, '']);
    else if (event.type === 'toolArguments') (calls[event.index] as [string, string])[1] += event.text;
    else said[event.type] += event.text;
  }
  const parsed = calls.map(([name, json]) => [name, parseJson(json) ?? json]);
  return JSON.stringify([said.text.trim(), said.reasoning, parsed], sortKeys);
}

export class Memory {
  readonly #entries: LRUCache<string, Int32Array | string>;

  constructor(maxBytes: number) {
    this.#entries = new LRUCache({
      maxSize: maxBytes,
      sizeCalculation: (value) =>
        ENTRY_BYTES + (typeof value === 'string' ? 2 * value.length : value.byteLength),
    });
  }

  get bytes(): number {
    return this.#entries.calculatedSize;
  }

  tokens(key: string): Int32Array | undefined {
    return this.#entries.get(`tokens ${key}`) as Int32Array | undefined;
  }

  setTokens(key: string, tokens: Int32Array): void {
    this.#entries.set(`tokens ${key}`, tokens);
  }

  /** What came between the marker at `key` and a reply. */
  header(key: string): string | undefined {
    return this.#entries.get(`header ${key}`) as string | undefined;
  }

  setHeader(key: string, header: string): void {
    // A slice of a string keeps the whole prompt alive.
    this.#entries.set(`header ${key}`, structuredClone(header));
  }
}
