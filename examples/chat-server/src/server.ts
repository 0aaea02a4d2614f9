import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import {
  type FastifyInstance,
  type FastifyReply,
  type FastifyRequest,
  fastify,
  LogController,
} from 'fastify';
import type { Model } from 'pagewise/onnx';
import type { ChatFormat } from './chat-format.js';
import { Completion, type Services } from './completion.js';
import { describeError, RequestError } from './errors.js';
import { createMetrics } from './metrics.js';
import { CHAT_REQUEST } from './request.js';

interface ServerOptions {
  model: Model;
  format: ChatFormat;
  /** What replies call the model. */
  name: string;
  maxBodyBytes: number;
}

const event = (data: unknown) => `data: ${JSON.stringify(data)}\n\n`;
const now = () => Math.floor(Date.now() / 1000);

/** Counts and logs a failure, and says what the client is to be told. */
function recordFailure({ metrics }: Services, request: FastifyRequest, error: unknown) {
  const described = describeError(error);
  metrics.requests.inc({ outcome: described.body.error.code });
  if (described.statusCode === 500) request.log.error(error);
  return described;
}

async function complete(services: Services, name: string, request: FastifyRequest, reply: FastifyReply) {
  const body = CHAT_REQUEST.parse(request.body);
  const gone = new AbortController();
  if (reply.raw.destroyed) gone.abort();
  reply.raw.once('close', () => gone.abort());
  const completion = new Completion(services, body, gone.signal, request.log);
  const head = { id: `chatcmpl-${randomUUID()}`, created: now(), model: name };
  const finish = () => {
    services.metrics.requests.inc({ outcome: completion.finishReason });
    return { index: 0, logprobs: null, finish_reason: completion.finishReason };
  };

  const pieces = completion.pieces();
  // Until the first piece has come, a refusal can still have its own status.
  let content = (await pieces.next()).value ?? '';
  if (!body.stream) {
    for await (const piece of pieces) content += piece;
    const choices = [{ ...finish(), message: { role: 'assistant', content, refusal: null } }];
    return { ...head, object: 'chat.completion', choices, usage: completion.usage };
  }

  const chunk = (fields: object) => event({ ...head, object: 'chat.completion.chunk', ...fields });
  const delta = (fields: object) => chunk({ choices: [{ index: 0, delta: fields, finish_reason: null }] });
  async function* events() {
    let recorded = false;
    try {
      yield delta({ role: 'assistant', content });
      for await (const piece of pieces) if (piece) yield delta({ content: piece });
      recorded = true;
      yield chunk({ choices: [{ ...finish(), delta: {} }] });
      if (body.stream_options?.include_usage) yield chunk({ choices: [], usage: completion.usage });
      yield 'data: [DONE]\n\n';
    } catch (error) {
      recorded = true;
      yield event(recordFailure(services, request, error).body);
    } finally {
      if (!recorded) services.metrics.requests.inc({ outcome: 'client_gone' });
    }
  }
  return reply.type('text/event-stream').header('cache-control', 'no-cache').send(Readable.from(events()));
}

export function createServer({ model, format, name, maxBodyBytes }: ServerOptions): FastifyInstance {
  const services = { model, format, metrics: createMetrics(model) };
  const { registry } = services.metrics;
  const server = fastify({
    logger: true,
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: maxBodyBytes,
    requestTimeout: 60_000,
    forceCloseConnections: true,
  });
  // Any web page may post plain text to a loopback address, without asking as it must for JSON.
  server.removeContentTypeParser('text/plain');

  server.setErrorHandler((error, request, reply) => {
    const { statusCode, body } = recordFailure(services, request, error);
    return reply.code(statusCode).type('application/json').send(body);
  });
  server.setNotFoundHandler(() => {
    throw new RequestError(
      404,
      'not_found',
      'there are POST /v1/chat/completions, GET /v1/models and GET /metrics',
    );
  });

  const listed = { id: name, object: 'model', created: now(), owned_by: 'pagewise' };
  server.post('/v1/chat/completions', (request, reply) => complete(services, name, request, reply));
  server.get('/v1/models', async () => ({ object: 'list', data: [listed] }));
  server.get('/metrics', async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
  return server;
}
