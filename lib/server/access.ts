// Who may use the server, and whose cache a request gets.
import { createHash, timingSafeEqual } from 'node:crypto';
import { isIP } from 'node:net';
import type { FastifyRequest } from 'fastify';
import { show } from '../checks.js';
import { Failure } from './errors.js';

export interface AccessOptions {
  /** With several, each has a cache of its own. */
  apiKeys?: readonly string[];
  /** Names that a Host header may have, beside localhost and addresses. `*` allows any. */
  allowedHosts?: readonly string[];
  /** Origins whose pages may call the server. `*` allows any. */
  corsOrigins?: readonly string[];
}

const digest = (text: string) => createHash('sha256').update(text).digest();

/** The key's hash. OpenAI's clients send a key in the first header, and Anthropic's in either. */
function keyOf({ headers }: FastifyRequest, known: readonly Buffer[]): Buffer | undefined {
  const offered = [/^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1], headers['x-api-key']];
  return offered
    .flatMap((text) => (typeof text === 'string' ? [digest(text)] : []))
    .find((hash) => known.some((key) => timingSafeEqual(hash, key)));
}

/**
 * A page in the user's browser can call a local server in two ways. From another site, it sends that site as its
 * Origin. Or its own name is made to resolve to this machine, and it sends that name as the Host.
 */
function refusePages(
  { headers, hostname }: FastifyRequest,
  { allowedHosts = [], corsOrigins = [] }: AccessOptions,
): void {
  const name = hostname.toLowerCase().replace(/^\[|\]$|\.$/g, '');
  const isOwn = name === '' || isIP(name) !== 0 || /(^|\.)localhost$/.test(name);
  if (!isOwn && !allowedHosts.some((allowed) => allowed === '*' || allowed.toLowerCase() === name))
    throw new Failure(
      403,
      'forbidden_host',
      `the Host ${show(name)} is not this server's; see --allow-host and --api-key`,
    );
  const { origin, host } = headers;
  if (
    origin !== undefined &&
    ![`http://${host}`, `https://${host}`].includes(origin) &&
    !corsOrigins.includes(origin) &&
    !corsOrigins.includes('*')
  )
    throw new Failure(
      403,
      'forbidden_origin',
      `pages of ${show(origin)} may not call this server; see --cors-origin`,
    );
}

export class Access {
  readonly #options: AccessOptions;
  readonly #keys: Buffer[];

  constructor(options: AccessOptions) {
    this.#options = options;
    this.#keys = Array.from(new Set(options.apiKeys), digest);
  }

  /** Throws unless the request may go on. */
  check(request: FastifyRequest): void {
    if (this.#keys.length === 0) refusePages(request, this.#options);
    else if (request.routeOptions.url !== '/health' && !keyOf(request, this.#keys))
      throw new Failure(
        401,
        'invalid_api_key',
        'send the API key as "Authorization: Bearer KEY" or "x-api-key: KEY"',
      );
  }

  /** Turns a request's `cache_salt` into its scope. With one key or none they are the same, as stores have them. */
  scopesOf(request: FastifyRequest): (salt?: string) => string {
    const key = this.#keys.length > 1 ? keyOf(request, this.#keys) : undefined;
    return (salt = '') => (key ? JSON.stringify([key.toString('hex'), salt]) : salt);
  }
}
