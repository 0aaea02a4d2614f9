import type { FastifyPluginAsync } from 'fastify';
import type { RoutesOptions } from './options.js';
import { plugin } from './routes.js';

export type { Guard } from './guard.js';
export { userScope } from './scopes.js';
export type { RoutesOptions };

/** OpenAI's and Anthropic's APIs over a chat, as a Fastify plugin. */
export const routes: FastifyPluginAsync<RoutesOptions> = plugin;
export default routes;
