// The requests in progress. A reply can take minutes, so closing the application ends them and does not wait.
import type { FastifyReply } from 'fastify';
import { PagewiseError } from '../errors.js';
import { waitAtMost } from '../store/concurrency.js';

/** How long clients have to read that the server is closing. */
const GRACE_MS = 1000;

const isGone = ({ raw, request }: FastifyReply) => raw.destroyed || request.socket.destroyed;

export class InFlight {
  readonly #open = new Map<FastifyReply, AbortController>();
  #isClosed = false;

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Aborted when the client leaves or has its answer, or the application closes. */
  signalOf(reply: FastifyReply): AbortSignal {
    // A response that was pipelined behind another never closes if its client leaves.
    for (const other of this.#open.keys()) if (isGone(other)) this.#end(other);
    if (isGone(reply)) return AbortSignal.abort();
    const ended = new AbortController();
    this.#open.set(reply, ended);
    reply.raw.once('close', () => this.#end(reply));
    if (this.#isClosed) {
      ended.abort();
      // The server has dropped its idle connections already, and would wait for this one to time out.
      if (reply.request.raw.httpVersionMajor === 1) reply.header('connection', 'close');
    }
    return ended.signal;
  }

  /** What the client should hear of an error. A request that `close` aborted has not lost its client. */
  explain(error: unknown): unknown {
    return this.#isClosed && error instanceof PagewiseError && error.code === 'ABORTED'
      ? new PagewiseError('CLOSED', 'the server is closing')
      : error;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const answered = Array.from(this.#open, ([{ raw }, ended]) => {
      ended.abort();
      return new Promise((resolve) => raw.once('close', resolve));
    });
    await waitAtMost(GRACE_MS, Promise.all(answered));
    for (const { raw } of this.#open.keys()) raw.destroy();
  }

  #end(reply: FastifyReply): void {
    this.#open.get(reply)?.abort();
    this.#open.delete(reply);
  }
}
