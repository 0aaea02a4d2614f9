// Checks the hosts and origins that a server is told to allow.
import * as check from '../checks.js';

export function toHost(name: string, value: unknown): string {
  const host = check.string(name, value);
  if (!/^(\*|[\w.-]+)$/.test(host)) throw check.wrongValue(name, '* or a name with no port', host);
  return host;
}

/** As a browser would send it. */
export function toOrigin(name: string, value: unknown): string {
  const origin = check.string(name, value);
  if (!/^(\*|[a-z][\w+.-]*:\/\/[^/\s]+\/?)$/i.test(origin))
    throw check.wrongValue(name, '* or an origin, such as http://localhost:3000', origin);
  return origin.replace(/\/$/, '').toLowerCase();
}
