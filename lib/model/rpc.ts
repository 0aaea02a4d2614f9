// Calls between threads and processes.
import type { MessagePort, Worker } from 'node:worker_threads';
import { createBirpc } from 'birpc';
import { PagewiseError } from '../errors.js';

export interface Channel {
  /** Does nothing once the other side has gone. */
  post(message: unknown): void;
  listen(listener: (message: unknown) => void): void;
}

export function channelOf(port: MessagePort | Worker): Channel {
  return { post: (message) => port.postMessage(message), listen: (listener) => port.on('message', listener) };
}

/** An error as plain data, since structured cloning would lose its `code`. */
export interface SerializedError {
  name: string;
  message: string;
  code?: string;
}

export function serializeError(error: unknown): SerializedError {
  const { name = 'Error', message = String(error), code } = Object(error) as Partial<SerializedError>;
  return { name, message, code };
}

export function deserializeError({ name, message, code }: SerializedError): Error {
  if (name === 'PagewiseError' && code) return new PagewiseError(code, message);
  if (name === 'TypeError') return new TypeError(message);
  if (name === 'RangeError') return new RangeError(message);
  return Object.assign(new Error(message), code && { code });
}

/** What matters here of birpc's messages: a call is of type 'q' and has an id, and a reply may have an error. */
interface Envelope {
  t: string;
  i?: string;
  e?: SerializedError;
}

/**
 * The other side's functions. Each returns a promise, and has `asEvent` for a call that needs no answer. It is not
 * birpc's own type, since the declarations for CommonJS cannot import an ES module.
 */
export type Remote<Calls> = {
  [Name in keyof Calls]: Calls[Name] extends (...args: infer Args) => infer Result
    ? ((...args: Args) => Promise<Awaited<Result>>) & { asEvent(...args: Args): Promise<void> }
    : never;
};

/** Once `ended` resolves, pending and later calls reject with its error. */
export function connect<Calls>(channel: Channel, served: object, ended?: Promise<Error>): Remote<Calls> {
  let failure: Error | undefined;
  const remote = createBirpc<Calls & object, object>(served, {
    timeout: -1,
    bind: 'functions',
    on: channel.listen,
    post(message: Envelope) {
      if (!failure) channel.post(message);
      else if (message.t === 'q' && message.i) throw failure;
    },
    serialize: (message: Envelope) => (message.e ? { ...message, e: serializeError(message.e) } : message),
    deserialize: (message: Envelope) =>
      message.e ? { ...message, e: deserializeError(message.e) } : message,
  });
  void ended?.then((error) => {
    failure = error;
    remote.$rejectPendingCalls(({ reject }) => reject(error));
  });
  return remote as Remote<Calls>;
}
