import cors from '@fastify/cors';
import {
  type FastifyInstance,
  type FastifyReply,
  type FastifyRequest,
  fastify,
  LogController,
} from 'fastify';
import type { RecommendedSampling } from '../model/index.js';
import type { Store } from '../store/index.js';
import { Access, type AccessOptions } from './access.js';
import { messages, readCountTokens } from './anthropic/messages.js';
import { errorBody as anthropicError } from './anthropic/messages-writer.js';
import { parseJsonBodies } from './body.js';
import { Failure, rethrowAsClientError } from './errors.js';
import { answer, signalOf } from './exchange.js';
import { infill } from './llama/infill.js';
import { createMetrics } from './metrics.js';
import type { ModelSource } from './model-source.js';
import { errorBody as openaiError } from './openai/common.js';
import { completions } from './openai/completions.js';
import { createResponses } from './openai/responses.js';
import { KeptItems } from './openai/responses-items.js';
import { textCompletions } from './openai/text-completions.js';
import { type ReplyStream, unixTime } from './protocol.js';
import { recordOf } from './request-log.js';
import { chatOf } from './served.js';

export interface ServerOptions extends AccessOptions {
  source: ModelSource;
  /** What replies call the model. */
  name: string;
  maxBodyBytes: number;
  /** Defaults that come before the model's own. */
  sampling?: RecommendedSampling;
  shift?: boolean;
  /** Keeps the items of Responses across restarts. It must stay open until the server has closed. */
  store?: Store;
  /** If false, no request speculates, whatever it asks for. Default true. */
  speculate?: boolean;
  /** How long a stream may be silent. Default 10 s. */
  keepAliveMs?: number;
  /** A client that reads nothing of its stream for this long is taken to have gone. Default 5 minutes. */
  stalledMs?: number;
  /** Gets the log's lines. Default stdout. */
  log?: { write(line: string): void };
  /** The server keeps in here the streams that have had no token yet. */
  prefilling?: Set<ReplyStream>;
}

const ROUTES =
  'POST /v1/chat/completions, /v1/responses, /v1/messages, /v1/messages/count_tokens, /v1/completions and /infill, and GET /v1/models, /health and /metrics';

function speaksAnthropic({ url, headers }: FastifyRequest): boolean {
  return url.startsWith('/v1/messages') || 'anthropic-version' in headers;
}

function sendError(error: unknown, request: FastifyRequest, reply: FastifyReply): FastifyReply {
  const failure = recordOf(request).fail(error);
  const body = speaksAnthropic(request) ? anthropicError(failure) : openaiError(failure);
  return reply.code(failure.status).type('application/json').send(body);
}

export function createServer(options: ServerOptions): FastifyInstance {
  const { source, name, sampling = {}, shift = false, keepAliveMs = 10_000, stalledMs = 300_000 } = options;
  const { speculate = true, corsOrigins = [], prefilling = new Set<ReplyStream>() } = options;
  const metrics = createMetrics(() => source.latest.model.stats());
  const access = new Access(options);
  const logWhenClosed = (request: FastifyRequest, reply: FastifyReply) => {
    const record = recordOf(request);
    reply.raw.once('close', () => record.write(request, reply, metrics));
  };
  const server = fastify({
    logger: { stream: options.log },
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: options.maxBodyBytes,
    requestTimeout: 60_000,
    forceCloseConnections: true,
    // No hook runs for a URL that cannot be decoded.
    frameworkErrors(error, request, reply) {
      logWhenClosed(request, reply);
      sendError(error, request, reply);
    },
  });
  parseJsonBodies(server);

  server.addHook('onRequest', async (request, reply) => logWhenClosed(request, reply));
  // It answers preflights itself, which carry no key.
  if (corsOrigins.length > 0)
    void server.register(cors, { origin: corsOrigins.includes('*') ? true : [...corsOrigins] });
  server.addHook('preParsing', async (request) => access.check(request));
  server.setErrorHandler(sendError);
  server.setNotFoundHandler(() => {
    throw new Failure(404, 'not_found', `there are ${ROUTES}`);
  });

  const services = {
    source,
    access,
    metrics,
    name,
    sampling,
    shift,
    speculate,
    keepAliveMs,
    stalledMs,
    prefilling,
  };
  const items = new KeptItems(options.store);
  server.addHook('onClose', () => items.flush());
  const adapters = {
    '/v1/chat/completions': completions,
    '/v1/responses': createResponses(items),
    '/v1/messages': messages,
    '/v1/completions': textCompletions,
    '/infill': infill,
  };
  for (const [path, adapter] of Object.entries(adapters))
    server.post(path, (request, reply) => answer(services, adapter, request, reply));
  server.post('/v1/messages/count_tokens', async (request, reply) => {
    const asked = { ...readCountTokens(request.body), signal: signalOf(reply) };
    const chat = chatOf(await source.ready());
    const counting = chat.countTokens({ ...asked, scope: access.scopesOf(request)(asked.scope) });
    return { input_tokens: await counting.catch((error) => rethrowAsClientError(error, chat.model.info)) };
  });

  const created = unixTime();
  const listed = ({ contextLength, cacheLength } = source.latest.model.info) => ({
    ...{ id: name, object: 'model', created, owned_by: 'pagewise' },
    ...{ type: 'model', display_name: name, created_at: new Date(created * 1000).toISOString() },
    max_model_len: Math.min(contextLength, cacheLength),
  });
  server.get('/v1/models', async () => ({ object: 'list', data: [listed()], has_more: false }));
  // As in a request, any name means the one model. A repository's name has a slash.
  server.get('/v1/models/*', async () => listed());
  server.get('/health', async () => {
    if (!source.isUp) throw new Failure(503, 'model_unavailable', 'the model has stopped');
    return { status: 'ok' };
  });
  const { registry } = metrics;
  server.get('/metrics', async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
  return server;
}
