// One line for each request, written when its response closes, and so exactly once.
import type { FastifyReply } from 'fastify';
import type { Registry } from 'prom-client';
import type { Reuse } from '../index.js';
import { WorkerDiedError } from '../model/thread.js';
import { type Failure, toFailure } from './errors.js';
import { countRequest } from './metrics.js';
import type { ReplyStream } from './protocol.js';
import type { Remedies } from './remedies.js';

/** Monitors ask for these all the time, so they get a line only if they fail. */
const POLLED = ['/health', '/metrics'];
const MAX_PATH_LENGTH = 200;

/** A line's fields, beside the logger's own. Those from `promptTokens` on are there once a prompt is accepted. */
export interface RequestFacts extends Partial<Reuse> {
  method: string;
  path: string;
  status: number;
  /** A finish reason, `client_gone` or an error's code; else `ok`, or `refused` if a hook answered with an error. */
  outcome: string;
  ms: number;
  promptTokens?: number;
  computedTokens?: number;
  writtenTokens: number;
  draftedTokens?: number;
  acceptedTokens?: number;
  firstTokenMs?: number;
  computedPerSecond?: number;
  writtenPerSecond?: number;
  lostTokens?: number;
  /** The types of the hosted tools that the request offered, and the model was not shown. */
  leftOutTools?: string[];
}

function perSecond(tokens: number, ms: number): number | undefined {
  return tokens > 0 && ms > 0 ? Math.round((10_000 * tokens) / ms) / 10 : undefined;
}

export interface Reporting {
  remedies: Remedies;
  registry: Registry | undefined;
}

/** What is known of a request so far. */
export class RequestRecord {
  outcome: string | undefined;
  stream: ReplyStream | undefined;
  leftOutTools: string[] | undefined;
  /** What ended the reply early, if the server's own limits did. */
  cutBecause: string | undefined;
  readonly #startedAt = performance.now();
  #firstTokenAt: number | undefined;
  #failure: Failure | undefined;
  #cause: unknown;
  readonly #reporting: Reporting;

  constructor(reporting: Reporting) {
    this.#reporting = reporting;
  }

  /** Returns the seconds that it took. */
  markFirstToken(): number {
    this.#firstTokenAt = performance.now();
    return (this.#firstTokenAt - this.#startedAt) / 1000;
  }

  fail(error: unknown, statusSoFar = 200): Failure {
    this.#failure = toFailure(error, this.#reporting.remedies, statusSoFar);
    this.outcome = this.#failure.code;
    if (this.#failure.status === 500 || this.outcome === 'internal_error' || error instanceof WorkerDiedError)
      this.#cause = error;
    return this.#failure;
  }

  write(reply: FastifyReply): void {
    const { request } = reply;
    if (this.outcome) countRequest(this.#reporting.registry, this.outcome);
    if (!this.#failure && POLLED.includes(request.routeOptions.url ?? '')) return;
    const answered = reply.statusCode < 400 ? 'ok' : 'refused';
    const outcome = this.outcome ?? (reply.raw.writableEnded ? answered : 'client_gone');
    const miss = this.stream?.miss;
    const facts: RequestFacts = {
      method: request.method,
      path: request.url.replace(/\?.*/s, '').slice(0, MAX_PATH_LENGTH),
      status: outcome === 'client_gone' ? 499 : reply.statusCode,
      outcome,
      ms: Math.round(performance.now() - this.#startedAt),
      ...this.#counts(),
      lostTokens: miss?.lostTokens,
      leftOutTools: this.leftOutTools,
    };
    const warnings = [miss && `cache miss: ${miss.description}`, this.cutBecause].filter(Boolean);
    const failure = this.#cause instanceof Error ? this.#cause.message : this.#failure?.message;
    const usage = this.stream?.usage;
    const plain = usage ? `reused ${usage.cachedTokens} of ${usage.promptTokens} tokens` : outcome;
    const message = [...warnings, failure].filter(Boolean).join('; ') || plain;
    if (this.#cause) request.log.error({ ...facts, err: this.#cause }, message);
    else request.log[warnings.length > 0 ? 'warn' : 'info'](facts, message);
  }

  #counts() {
    if (!this.stream) return { writtenTokens: 0 };
    const { usage, reuse, prefilled } = this.stream;
    const computedTokens = prefilled - usage.cachedTokens;
    const now = performance.now();
    const first = this.#firstTokenAt;
    return {
      promptTokens: usage.promptTokens,
      ...reuse,
      computedTokens,
      writtenTokens: usage.completionTokens,
      draftedTokens: usage.draftedTokens,
      acceptedTokens: usage.acceptedTokens,
      firstTokenMs: first && Math.round(first - this.#startedAt),
      computedPerSecond: perSecond(computedTokens, (first ?? now) - this.#startedAt),
      writtenPerSecond: first && perSecond(usage.completionTokens - 1, now - first),
    };
  }
}

const records = new WeakMap<FastifyReply, RequestRecord>();

/** The first call starts the request's clock, and has its line written. */
export function recordOf(reply: FastifyReply, reporting: Reporting): RequestRecord {
  const known = records.get(reply);
  if (known) return known;
  const record = new RequestRecord(reporting);
  records.set(reply, record);
  reply.raw.once('close', () => record.write(reply));
  return record;
}
