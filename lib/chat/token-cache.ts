// Caches the tokens of earlier texts and replies. A reply that comes back in a later prompt must get the tokens
// that were generated, or it would miss the KV cache, and tokenizing its text again may give others. Every key
// includes the request's scope, so nothing is shared between scopes.
import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { isObject } from '../checks.js';
import type { Format } from './formats/format.js';
import { parseJson } from './limits.js';
import { ReplyParser } from './parser.js';
import type { Tool } from './types.js';

/** The overhead of one entry: its key, an array's header and its place in the LRU's tables. */
const ENTRY_BYTES = 400;
/** A reply takes two entries. With only a limit on bytes, short replies would make a server's memory grow for days. */
const MAX_ENTRIES = 2 ** 14;

export function keyOf(...texts: string[]): string {
  const hash = createHash('sha256');
  for (const text of texts) hash.update(`${text.length}:`).update(text, 'utf16le');
  return hash.digest('base64');
}

const sortKeys = (_: string, value: unknown) =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

/**
 * A canonical form of a reply, for matching it when it comes back. A template trims text and writes a call's
 * arguments in its own way, so a reply seldom comes back letter for letter.
 */
export function canonicalReply(reply: string, format: Format, tools: readonly Tool[]): string {
  const parser = new ReplyParser(format, { tools, replyPrefix: '' });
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

/** A place in a prompt at which replies have started. */
interface ReplyStart {
  /** Of the generation prompt, such as `<|im_start|>assistant\n`. */
  header: string;
  /** The length of the longest of those replies. */
  longest: number;
}

export class TokenCache {
  readonly #entries: LRUCache<string, Int32Array | ReplyStart>;

  constructor(maxBytes: number) {
    this.#entries = new LRUCache({
      max: MAX_ENTRIES,
      maxSize: maxBytes,
      sizeCalculation: (value) =>
        ENTRY_BYTES + ('header' in value ? 2 * value.header.length : value.byteLength),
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

  start(key: string): ReplyStart | undefined {
    return this.#entries.get(`start ${key}`) as ReplyStart | undefined;
  }

  setStart(key: string, { header, longest }: ReplyStart): void {
    this.#entries.set(`start ${key}`, {
      // Copied, since V8 keeps the whole prompt alive for as long as a slice of it is.
      header: structuredClone(header),
      longest: Math.max(longest, this.start(key)?.longest ?? 0),
    });
  }
}
