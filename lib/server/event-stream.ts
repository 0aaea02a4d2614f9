// Server-sent events.
import { Readable } from 'node:stream';
import type { FastifyReply } from 'fastify';
import type { Frame } from './protocol.js';

function encode(frame: Frame): string {
  if (typeof frame === 'string') return frame;
  return `${frame.type ? `event: ${frame.type}\n` : ''}data: ${JSON.stringify(frame)}\n\n`;
}

export interface KeepAlive {
  afterMs: number;
  frame(): Frame;
}

/** Sends the frames as fast as the client reads them, and a keep-alive whenever none has come for a while. */
export function sendEvents(
  reply: FastifyReply,
  batches: AsyncIterable<Frame[]>,
  keepAlive: KeepAlive,
  stalledMs: number,
): FastifyReply {
  let waiting = false;
  async function* texts() {
    const timer = setInterval(() => waiting && body.push(encode(keepAlive.frame())), keepAlive.afterMs);
    try {
      for await (const frames of batches) {
        if (frames.length === 0) continue;
        waiting = false;
        yield frames.map(encode).join('');
        waiting = true;
        timer.refresh();
      }
    } finally {
      clearInterval(timer);
    }
  }
  const body = Readable.from(texts(), { objectMode: false });
  reply.raw.setTimeout(stalledMs, () => reply.raw.destroy());
  // The last header stops nginx from holding events back.
  const headers = {
    'content-type': 'text/event-stream',
    'cache-control': 'no-cache',
    'x-accel-buffering': 'no',
  };
  return reply.headers(headers).send(body);
}
