// Whose cache, and whose items of Responses, a request gets.
import type { FastifyRequest } from 'fastify';

export const MAX_SALT_LENGTH = 256;
/** Makes a named user's scope longer than any salt, so that no client of ONLY_USER reaches it through a shared store. */
const NAMED = ' '.repeat(MAX_SALT_LENGTH);

/** The scope of a user's requests with that `cache_salt`, as `chat.complete` takes it. */
export const userScope = (name: string, salt = ''): string => NAMED + JSON.stringify([name, salt]);

/** The one user of `pagewise serve` with one key or none. Its scope is the bare `cache_salt`, as stores have it. */
export const ONLY_USER = Symbol('only user');

export type UserOf = (request: FastifyRequest) => string | typeof ONLY_USER | Promise<string>;

/** Turns a request's `cache_salt` into its scope. */
export type ScopeOf = (salt?: string) => string;

export async function scopesOf(userOf: UserOf, request: FastifyRequest): Promise<ScopeOf> {
  const user = await userOf(request);
  if (user === ONLY_USER) return (salt = '') => salt;
  // Everyone whom a lookup did not find would share one scope. The value is not shown, since it may hold secrets.
  if (typeof user !== 'string' || user === '')
    throw new TypeError(
      `scope(request) must give a string that is not empty, got ${user === '' ? "''" : user === null ? 'null' : typeof user}`,
    );
  return (salt) => userScope(user, salt);
}
