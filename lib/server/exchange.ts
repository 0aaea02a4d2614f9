// One request, from its body to its last event, in any protocol.
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Chat, ChatStream } from '../chat/index.js';
import { type Failure, rethrowAsClientError, toFailure } from './errors.js';
import { sendEvents } from './event-stream.js';
import type { Metrics } from './metrics.js';
import type { Adapter, Frame } from './protocol.js';

export interface Services {
  chat: Chat;
  metrics: Metrics;
  /** What replies call the model. */
  name: string;
  shift: boolean;
  keepAliveMs: number;
  stalledMs: number;
}

const OUTCOMES = { stop: 'stop', length: 'length', toolCalls: 'tool_calls' };

/** Each request's outcome so far. It is counted in the metrics when the response closes, so exactly once. */
const outcomes = new WeakMap<FastifyRequest, string>();

export function countOutcome(metrics: Metrics, request: FastifyRequest): void {
  const outcome = outcomes.get(request);
  if (outcome) metrics.requests.inc({ outcome });
}

export function recordFailure(request: FastifyRequest, error: unknown): Failure {
  const failure = toFailure(error);
  outcomes.set(request, failure.code);
  if (failure.status === 500) request.log.error(error);
  return failure;
}

function recordStart(metrics: Metrics, request: FastifyRequest, { usage, reuse, miss }: ChatStream): void {
  const { promptTokens, cachedTokens } = usage;
  if (reuse) metrics.lookups.inc({ reason: reuse.reason });
  metrics.promptTokens.inc(promptTokens);
  metrics.cachedTokens.inc(cachedTokens);
  const facts = { promptTokens, ...reuse };
  if (miss) request.log.warn({ ...facts, lostTokens: miss.lostTokens }, `cache miss: ${miss.description}`);
  else request.log.info(facts, `reused ${cachedTokens} of ${promptTokens} tokens`);
}

export async function answer(
  services: Services,
  adapter: Adapter,
  request: FastifyRequest,
  reply: FastifyReply,
) {
  const { chat, metrics, name, keepAliveMs, stalledMs } = services;
  const firstEvent = metrics.firstToken.startTimer();
  const gone = new AbortController();
  if (reply.raw.destroyed) gone.abort();
  reply.raw.once('close', () => gone.abort());
  outcomes.set(request, 'client_gone');

  const { request: asked, streamed, writer } = adapter(request.body, name);
  // Every refusal is thrown here, before any prefill. So it gets a proper HTTP status, and after this the
  // headers can go out without waiting for the first token.
  const stream = await chat
    .stream({ ...asked, shift: services.shift ? {} : undefined, signal: gone.signal })
    .catch(rethrowAsClientError);

  async function* batches(): AsyncGenerator<Frame[]> {
    yield writer.start();
    let events = 0;
    let outcome = '';
    for await (const event of stream) {
      if (events++ === 0) {
        firstEvent();
        recordStart(metrics, request, stream);
      }
      if (event.type === 'finish') outcome = OUTCOMES[event.reason];
      yield writer.write(event, stream.usage);
    }
    outcomes.set(request, outcome);
    yield writer.end(stream.usage);
  }
  if (!streamed) {
    for await (const _ of batches());
    return writer.body(stream.usage);
  }

  async function* orFailure(): AsyncGenerator<Frame[]> {
    try {
      yield* batches();
    } catch (error) {
      // A response that closes early throws its own error into this generator.
      if (!gone.signal.aborted) yield writer.fail(recordFailure(request, error));
    }
  }
  return sendEvents(reply, orFailure(), { afterMs: keepAliveMs, frame: () => writer.keepAlive() }, stalledMs);
}
