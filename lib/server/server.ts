import { createHash, timingSafeEqual } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { type FastifyInstance, type FastifyRequest, fastify, LogController } from 'fastify';
import type { Chat } from '../chat/index.js';
import { messages, readCountTokens } from './anthropic/messages.js';
import { errorBody as anthropicError } from './anthropic/messages-writer.js';
import { Failure, rethrowAsClientError } from './errors.js';
import { answer, countOutcome, recordFailure } from './exchange.js';
import { createMetrics } from './metrics.js';
import { errorBody as openaiError } from './openai/common.js';
import { completions } from './openai/completions.js';
import { createResponses } from './openai/responses.js';
import { unixTime } from './protocol.js';

export interface ServerOptions {
  chat: Chat;
  /** What replies call the model. */
  name: string;
  maxBodyBytes: number;
  apiKey?: string;
  shift?: boolean;
  /** How long a stream may be silent. Default 10 s. */
  keepAliveMs?: number;
  /** A client that reads nothing of its stream for this long is taken to have gone. Default 5 minutes. */
  stalledMs?: number;
  /** Gets the log's lines. Default stdout. */
  log?: { write(line: string): void };
}

const ROUTES =
  'POST /v1/chat/completions, /v1/responses, /v1/messages and /v1/messages/count_tokens, and GET /v1/models, /health and /metrics';

const digest = (text: string) => createHash('sha256').update(text).digest();

/** OpenAI's clients send a key in the first header, and Anthropic's in either. */
function hasKey({ headers }: FastifyRequest, key: string): boolean {
  const offered = [/^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1], headers['x-api-key']];
  return offered.some((text) => typeof text === 'string' && timingSafeEqual(digest(text), digest(key)));
}

function speaksAnthropic({ url, headers }: FastifyRequest): boolean {
  return url.startsWith('/v1/messages') || 'anthropic-version' in headers;
}

export function createServer(options: ServerOptions): FastifyInstance {
  const { chat, name, apiKey, shift = false, keepAliveMs = 10_000, stalledMs = 300_000 } = options;
  const metrics = createMetrics(chat.model);
  const server = fastify({
    logger: { stream: options.log },
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: options.maxBodyBytes,
    requestTimeout: 60_000,
    forceCloseConnections: true,
    // A schema or a call's input may have a property of any name, and bodies are never merged into other objects.
    onProtoPoisoning: 'ignore',
    onConstructorPoisoning: 'ignore',
  });
  // Guards against cross-site requests: a browser lets any page post plain text to localhost, but sends a CORS
  // preflight first for JSON.
  server.removeContentTypeParser('text/plain');

  server.addHook('onRequest', async (request, reply) => {
    reply.raw.once('close', () => countOutcome(metrics, request));
    if (apiKey !== undefined && request.routeOptions.url !== '/health' && !hasKey(request, apiKey))
      throw new Failure(
        401,
        'invalid_api_key',
        'send the API key as "Authorization: Bearer KEY" or "x-api-key: KEY"',
      );
  });
  server.setErrorHandler((error, request, reply) => {
    const failure = recordFailure(request, error);
    const body = speaksAnthropic(request) ? anthropicError(failure) : openaiError(failure);
    return reply.code(failure.status).type('application/json').send(body);
  });
  server.setNotFoundHandler(() => {
    throw new Failure(404, 'not_found', `there are ${ROUTES}`);
  });

  const services = { chat, metrics, name, shift, keepAliveMs, stalledMs };
  const adapters = { 'chat/completions': completions, responses: createResponses(), messages };
  for (const [path, adapter] of Object.entries(adapters))
    server.post(`/v1/${path}`, (request, reply) => answer(services, adapter, request, reply));
  server.post('/v1/messages/count_tokens', async ({ body }) => ({
    input_tokens: await chat.countTokens(readCountTokens(body)).catch(rethrowAsClientError),
  }));

  const created = unixTime();
  const { contextLength, cacheLength } = chat.model.info;
  const listed = {
    ...{ id: name, object: 'model', created, owned_by: 'pagewise' },
    ...{ type: 'model', display_name: name, created_at: new Date(created * 1000).toISOString() },
    max_model_len: Math.min(contextLength, cacheLength),
  };
  server.get('/v1/models', async () => ({ object: 'list', data: [listed], has_more: false }));
  // As in a request, any name means the one model. A repository's name has a slash.
  server.get('/v1/models/*', async () => listed);
  server.get('/health', async () => {
    // A model that has closed or died refuses at once. A live one is not waited for, as it may be in a long pass.
    await Promise.race([chat.model.flush(), setImmediate()]).catch(() => {
      throw new Failure(503, 'model_unavailable', 'the model has stopped; start the server again');
    });
    return { status: 'ok' };
  });
  const { registry } = metrics;
  server.get('/metrics', async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
  return server;
}
