import type { FastifyReply, FastifyRequest } from 'fastify';
import { isObject } from '../checks.js';
import { errorBody as anthropicError } from './anthropic/messages-writer.js';
import { errorBody as openaiError } from './openai/common.js';
import { type Reporting, recordOf } from './request-log.js';

function speaksAnthropic({ routeOptions, url, headers }: FastifyRequest): boolean {
  return (routeOptions.url ?? url).includes('/v1/messages') || 'anthropic-version' in headers;
}

/** Answers in the form of the client's protocol. The error may also come from the application's own hooks. */
export function sendError(error: unknown, reply: FastifyReply, reporting: Reporting): FastifyReply {
  const failure = recordOf(reply, reporting).fail(error, reply.statusCode);
  // As in Fastify's own handler, for such as `www-authenticate` and `retry-after`.
  if (isObject(error) && isObject(error.headers) && failure.status < 500)
    reply.headers(error.headers as Record<string, string>);
  const body = speaksAnthropic(reply.request) ? anthropicError(failure) : openaiError(failure);
  return reply.code(failure.status).type('application/json').send(body);
}
