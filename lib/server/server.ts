// The application of `pagewise serve`: the plugin, with API keys, CORS, a log, /health and /metrics.
import cors from '@fastify/cors';
import { type FastifyInstance, fastify, LogController } from 'fastify';
import { collectDefaultMetrics, Registry } from 'prom-client';
import { Access, type AccessOptions } from './access.js';
import { parseJsonBodies } from './body.js';
import { Failure } from './errors.js';
import type { ModelSource } from './model-source.js';
import type { RoutesOptions } from './options.js';
import type { ReplyStream } from './protocol.js';
import { FLAGS } from './remedies.js';
import { recordOf } from './request-log.js';
import { plugin } from './routes.js';
import { sendError } from './send-error.js';

export interface ServerOptions
  extends AccessOptions,
    Omit<RoutesOptions, 'chat' | 'scope' | 'guard' | 'registry'> {
  source: ModelSource;
  /** Gets the log's lines. Default stdout. */
  log?: { write(line: string): void };
  /** The server keeps in here the streams that have had no token yet. */
  prefilling?: Set<ReplyStream>;
}

const ROUTES =
  'POST /v1/chat/completions, /v1/responses, /v1/messages, /v1/messages/count_tokens, /v1/completions and /infill, and GET /v1/models, /health and /metrics';

export function createServer(options: ServerOptions): FastifyInstance {
  const { source, apiKeys, allowedHosts, corsOrigins = [], log, prefilling, ...forRoutes } = options;
  const access = new Access({ apiKeys, allowedHosts, corsOrigins });
  const registry = new Registry();
  collectDefaultMetrics({ register: registry });
  const reporting = { registry, remedies: FLAGS };
  const server = fastify({
    logger: { stream: log },
    logController: new LogController({ disableRequestLogging: true }),
    bodyLimit: options.maxBodyBytes,
    requestTimeout: 60_000,
    forceCloseConnections: true,
    // No hook runs for a URL that cannot be decoded.
    frameworkErrors: (error, _, reply) => sendError(error, reply, reporting),
  });
  // A body that is sent to an unknown route is parsed too.
  parseJsonBodies(server);

  server.addHook('onRequest', async (_, reply) => void recordOf(reply, reporting));
  // It answers preflights itself, which carry no key.
  if (corsOrigins.length > 0)
    void server.register(cors, { origin: corsOrigins.includes('*') ? true : [...corsOrigins] });
  server.addHook('preParsing', async (request) => access.check(request));
  server.setErrorHandler((error, _, reply) => sendError(error, reply, reporting));
  server.setNotFoundHandler(() => {
    throw new Failure(404, 'not_found', `there are ${ROUTES}`);
  });

  void server.register(plugin, {
    ...forRoutes,
    chat: source,
    scope: (request) => access.userOf(request),
    registry,
    command: { remedies: FLAGS, prefilling },
  });
  server.get('/health', async () => {
    if (!source.isUp) throw new Failure(503, 'model_unavailable', 'the model has stopped');
    return { status: 'ok' };
  });
  server.get('/metrics', async (_, reply) => reply.type(registry.contentType).send(await registry.metrics()));
  return server;
}
