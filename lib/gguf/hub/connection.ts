// Requests to the hub: its token, proxies, and which failures are worth another try.
import { setTimeout as sleep } from 'node:timers/promises';
import pRetry from 'p-retry';
import { accessToken, endpoint, isOffline, proxyOf } from './environment.js';

/** The waits are 0.25, 0.75, 2.25 and 6.75 seconds. */
const BACKOFF = { retries: 4, minTimeout: 250, factor: 3 };
/** The hub counts requests over five minutes, so it never needs a longer wait. */
const MAX_WAIT_SECONDS = 300;
const PASSING_STATUSES = [408, 429, 500, 502, 503, 504];
const CUT_CODES = [
  'ECONNRESET',
  'EPIPE',
  'UND_ERR_SOCKET',
  'UND_ERR_BODY_TIMEOUT',
  'UND_ERR_HEADERS_TIMEOUT',
];
const UNREACHABLE_CODES = [
  'EAI_AGAIN',
  'ECONNREFUSED',
  'EHOSTUNREACH',
  'ENETDOWN',
  'ENETUNREACH',
  'ENOTFOUND',
  'ETIMEDOUT',
  'UND_ERR_CONNECT_TIMEOUT',
];

/** A fault that another try may not meet. */
export class PassingError extends Error {}

/** It leaves out the URL, since that of a download is signed. */
export class StatusError extends Error {
  readonly status: number;
  readonly waitSeconds: number;

  constructor({ status, statusText, headers }: Response) {
    const reason = headers.get('x-error-message') ?? (statusText || 'unknown');
    super(`the answer was ${status} (${reason})`);
    this.status = status;
    const after = headers.get('retry-after') ?? '';
    const seconds = /^\d+$/.test(after) ? Number(after) : (Date.parse(after) - Date.now()) / 1000;
    this.waitSeconds = Math.max(seconds || 0, 0);
  }
}

export interface Connection {
  url: string;
  /** Throws a `StatusError` unless the answer is a success. */
  get(url: string, headers?: Record<string, string>): Promise<Response>;
  /** Repeats `attempt` while its failures may pass. Those after which `advanced` is true are not counted. */
  retry<Result>(attempt: () => Promise<Result>, advanced?: () => boolean): Promise<Result>;
}

/** Node's own `fetch` reads no proxy from the environment. */
async function chooseFetch(): Promise<(url: string, init: RequestInit) => Promise<Response>> {
  const [httpProxy, httpsProxy] = [proxyOf('HTTP_PROXY'), proxyOf('HTTPS_PROXY')];
  if (!httpProxy && !httpsProxy) return fetch;
  const undici = await import('undici');
  const dispatcher = new undici.EnvHttpProxyAgent({ httpProxy, httpsProxy, proxyTunnel: false });
  return (url, init) => undici.fetch(url, { ...(init as object), dispatcher }) as Promise<Response>;
}

export async function connect(signal?: AbortSignal): Promise<Connection> {
  const [url, token, send] = [endpoint(), await accessToken(), await chooseFetch()];
  let hasAnswered = false;

  function mayPass(error: Error): boolean {
    if (error instanceof StatusError)
      return PASSING_STATUSES.includes(error.status) && error.waitSeconds <= MAX_WAIT_SECONDS;
    const { code } = Object(error.cause);
    // A machine with no network is told so at once, but a network that drops out is waited for.
    return (
      error instanceof PassingError ||
      CUT_CODES.includes(code) ||
      (hasAnswered && UNREACHABLE_CODES.includes(code))
    );
  }

  return {
    url,
    async get(target, headers) {
      if (isOffline()) throw new Error('HF_HUB_OFFLINE is set');
      // A listing's next page may be on another host. On a redirect to one, `fetch` drops the token itself.
      const isHub = new URL(target).origin === new URL(url).origin;
      const authorization = token && isHub ? { authorization: `Bearer ${token}` } : undefined;
      const response = await send(target, { headers: { ...headers, ...authorization }, signal });
      hasAnswered = true;
      if (response.ok) return response;
      await response.body?.cancel().catch(() => {});
      throw new StatusError(response);
    },
    retry: (attempt, advanced = () => false) =>
      pRetry(attempt, {
        ...BACKOFF,
        signal,
        shouldConsumeRetry: () => !advanced(),
        shouldRetry: ({ error }) => mayPass(error),
        async onFailedAttempt({ error, retriesLeft }) {
          if (retriesLeft > 0 && error instanceof StatusError && mayPass(error))
            await sleep(1000 * error.waitSeconds, undefined, { signal });
        },
      }),
  };
}
