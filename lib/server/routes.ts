// The Fastify plugin. Its hooks, its parser and its error handler reach only its own routes.
import type { FastifyInstance } from 'fastify';
import fastifyPlugin from 'fastify-plugin';
import { messages } from './anthropic/messages.js';
import { parseJsonBodies } from './body.js';
import { answer, countTokens, type Services } from './exchange.js';
import { refusePages } from './guard.js';
import { InFlight } from './in-flight.js';
import { infill } from './llama/infill.js';
import { createMetrics } from './metrics.js';
import { completions } from './openai/completions.js';
import { createResponses } from './openai/responses.js';
import { KeptItems } from './openai/responses-items.js';
import { textCompletions } from './openai/text-completions.js';
import { type PluginOptions, type Settings, toSettings } from './options.js';
import { unixTime } from './protocol.js';
import { recordOf } from './request-log.js';
import { scopesOf } from './scopes.js';
import { sendError } from './send-error.js';

function addModelRoutes(app: FastifyInstance, { name, source, userOf }: Settings): void {
  const created = unixTime();
  const listed = ({ contextLength, cacheLength } = source.latest.model.info) => ({
    ...{ id: name, object: 'model', created, owned_by: 'pagewise' },
    ...{ type: 'model', display_name: name, created_at: new Date(created * 1000).toISOString() },
    max_model_len: Math.min(contextLength, cacheLength),
  });
  const bodies = {
    '/v1/models': () => ({ object: 'list', data: [listed()], has_more: false }),
    // As in a request, any name means the one model. A repository's name has a slash.
    '/v1/models/*': () => listed(),
  };
  for (const [path, body] of Object.entries(bodies))
    app.get(path, async (request) => {
      // These need no scope, but it may be what refuses strangers.
      await scopesOf(userOf, request);
      return body();
    });
}

async function addRoutes(app: FastifyInstance, options: PluginOptions): Promise<void> {
  const settings = toSettings(options);
  const { source, guard, remedies } = settings;
  const metrics = createMetrics(() => source.latest.model.stats(), settings.registry);
  const inFlight = new InFlight();
  const items = new KeptItems(settings.store);
  const services: Services = { ...settings, metrics, inFlight };

  parseJsonBodies(app);
  app.setErrorHandler((error, _, reply) => sendError(inFlight.explain(error), reply, settings));
  app.addHook('onRequest', async (request, reply) => {
    recordOf(reply, settings);
    if (guard) refusePages(request, guard, remedies);
  });
  app.addHook('preClose', () => inFlight.close());
  app.addHook('onClose', async () => {
    metrics.unregister();
    await items.flush();
  });

  const adapters = {
    '/v1/chat/completions': completions,
    '/v1/responses': createResponses(items),
    '/v1/messages': messages,
    '/v1/completions': textCompletions,
    '/infill': infill,
  };
  const limits = { bodyLimit: settings.maxBodyBytes };
  for (const [path, adapter] of Object.entries(adapters))
    app.post(path, limits, (request, reply) => answer(services, adapter, request, reply));
  app.post('/v1/messages/count_tokens', limits, (request, reply) => countTokens(services, request, reply));
  addModelRoutes(app, settings);
}

export const plugin = fastifyPlugin(addRoutes, { name: 'pagewise', fastify: '5.x', encapsulate: true });
