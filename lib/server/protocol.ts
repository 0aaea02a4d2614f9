// What an adapter gives the server.
import { randomUUID } from 'node:crypto';
import type { ChatEvent, ChatRequest, ChatStream, Usage } from '../chat/index.js';
import type { Failure } from './errors.js';
import type { TextRequest } from './text/types.js';

export type ReplyStream = Omit<ChatStream, 'collect'>;

/** A server-sent event's data, whose `type` also names the event. A string is sent as it is. */
export type Frame = string | { type?: string; [field: string]: unknown };

/** A comment, which clients skip. */
export const KEEP_ALIVE = ': keep-alive\n\n';

/**
 * Turns a reply's events into a protocol's. If the reply is not streamed, the frames are dropped. The writer of a
 * `TextRequest` gets `TextEvent`s.
 */
export interface Writer {
  /** Whether it keeps every log-probability until the reply ends. */
  readonly holdsLogprobs?: boolean;
  /** Goes out with the headers, so it is never empty. */
  start(): Frame[];
  write(event: ChatEvent, usage: Usage): Frame[];
  end(usage: Usage): Frame[];
  /** Ends a stream that has failed. */
  fail(failure: Failure): Frame[];
  /** Tells a client that the server is still at work. */
  keepAlive(): Frame;
  /** The whole response, after `end`. */
  body(usage: Usage): object;
}

export interface Exchange {
  request: ChatRequest | TextRequest;
  streamed: boolean;
  writer: Writer;
}

export interface AdapterContext {
  /** What the reply calls the model. */
  model: string;
  /** The scope of this client's requests with that `cache_salt`. */
  scopeOf(salt: string | undefined): string;
  /** The request with the server's defaults for sampling. */
  complete<Request extends Exchange['request']>(request: Request): Request;
  /** Aborted when the client leaves. */
  signal: AbortSignal;
}

/** Reads a request's body, or throws. */
export type Adapter = (body: unknown, context: AdapterContext) => Exchange | Promise<Exchange>;

export const newId = (prefix: string) => prefix + randomUUID().replaceAll('-', '');
export const unixTime = () => Math.floor(Date.now() / 1000);
