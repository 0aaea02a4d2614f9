// Keeps pages in a browser from calling a server that has no authentication.
import { isIP } from 'node:net';
import type { FastifyRequest } from 'fastify';
import { show } from '../checks.js';
import { Failure } from './errors.js';
import type { Remedies } from './remedies.js';

export interface Guard {
  /** Names that a Host header may have, beside localhost and addresses. `*` allows any. */
  hosts?: readonly string[];
  /** Origins whose pages may call the routes, beside the server's own. `*` allows any. */
  origins?: readonly string[];
}

/**
 * A page in the user's browser can call a local server in two ways. From another site, it sends that site as its
 * Origin. Or its own name is made to resolve to this machine, and it sends that name as the Host.
 */
export function refusePages(
  { headers }: FastifyRequest,
  { hosts = [], origins = [] }: Guard,
  remedies: Remedies,
): void {
  // Not `request.hostname`, which under `trustProxy` comes from a header that a page can set.
  const { origin, host = String(headers[':authority'] ?? '') } = headers;
  const name = host
    .toLowerCase()
    .replace(/:\d*$/, '')
    .replace(/^\[|\]$|\.$/g, '');
  const isOwn = name === '' || isIP(name) !== 0 || /(^|\.)localhost$/.test(name);
  if (!isOwn && !hosts.some((allowed) => allowed === '*' || allowed.toLowerCase() === name))
    throw new Failure(
      403,
      'forbidden_host',
      `the Host ${show(name)} is not this server's; see ${remedies.hosts}`,
    );
  if (
    origin !== undefined &&
    ![`http://${host}`, `https://${host}`, ...origins].includes(origin) &&
    !origins.includes('*')
  )
    throw new Failure(
      403,
      'forbidden_origin',
      `pages of ${show(origin)} may not call this server; see ${remedies.origins}`,
    );
}
