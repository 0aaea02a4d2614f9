// Who may use `pagewise serve`, and which user a request is from.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { FastifyRequest } from 'fastify';
import { Failure } from './errors.js';
import { type Guard, refusePages } from './guard.js';
import { FLAGS } from './remedies.js';
import { ONLY_USER } from './scopes.js';

export interface AccessOptions {
  /** With several, each has a cache of its own. */
  apiKeys?: readonly string[];
  /** The guard's hosts and origins, which count only if there is no key. */
  allowedHosts?: readonly string[];
  corsOrigins?: readonly string[];
}

const digest = (text: string) => createHash('sha256').update(text).digest();

export class Access {
  readonly #guard: Guard;
  readonly #keys: Buffer[];

  constructor({ apiKeys, allowedHosts, corsOrigins }: AccessOptions) {
    this.#guard = { hosts: allowedHosts, origins: corsOrigins };
    this.#keys = Array.from(new Set(apiKeys), digest);
  }

  /** Throws unless the request may go on. */
  check(request: FastifyRequest): void {
    if (this.#keys.length === 0) refusePages(request, this.#guard, FLAGS);
    else if (request.routeOptions.url !== '/health') this.#keyOf(request);
  }

  userOf(request: FastifyRequest): string | typeof ONLY_USER {
    return this.#keys.length > 1 ? this.#keyOf(request).toString('hex') : ONLY_USER;
  }

  /** The key's hash. OpenAI's clients send a key in the first header, and Anthropic's in either. */
  #keyOf({ headers }: FastifyRequest): Buffer {
    const offered = [/^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1], headers['x-api-key']];
    const found = offered
      .flatMap((text) => (typeof text === 'string' ? [digest(text)] : []))
      .find((hash) => this.#keys.some((key) => timingSafeEqual(hash, key)));
    if (found) return found;
    throw new Failure(
      401,
      'invalid_api_key',
      'send the API key as "Authorization: Bearer KEY" or "x-api-key: KEY"',
    );
  }
}
