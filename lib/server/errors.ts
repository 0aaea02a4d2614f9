import { ZodError } from 'zod';
import { PromptTooLongError } from '../chat/index.js';
import { PagewiseError } from '../errors.js';
import type { ModelInfo } from '../model/index.js';
import { WorkerDiedError } from '../model/thread.js';
import { MAX_FAULTS } from './fields.js';
import type { Remedies } from './remedies.js';

/** An error for the client, which each protocol writes in its own form. */
export class Failure extends Error {
  readonly status: number;
  readonly code: string;
  /** The field at fault. */
  readonly param: string | null;

  constructor(status: number, code: string, message: string, param: string | null = null) {
    super(message);
    this.status = status;
    this.code = code;
    this.param = param;
  }
}

export function invalid(param: string, problem: string): Failure {
  return new Failure(400, 'invalid_request', `${param}: ${problem}`, param);
}

const BY_CODE: Partial<Record<string, [status: number, code: string]>> = {
  BUSY: [429, 'queue_full'],
  CACHE_FULL: [400, 'context_length_exceeded'],
  UNSUPPORTED: [400, 'invalid_request'],
  CLOSED: [503, 'shutting_down'],
  // nginx's status for a client that has gone. Only logs and metrics see it.
  ABORTED: [499, 'client_gone'],
};

/** Rethrows an argument error from `Chat` as a 400. A `TypeError` from anywhere else is the server's own bug. */
export function rethrowAsClientError(
  error: unknown,
  { contextLength }: ModelInfo,
  remedies: Remedies,
): never {
  if (error instanceof PromptTooLongError) {
    // Clients shorten a conversation when they see these words: Anthropic's the first half, and OpenAI's the second.
    const { tokens, limit } = error;
    const message = `prompt is too long: ${tokens} tokens > ${limit} maximum. It exceeds the context window: this model's maximum context length is ${limit} tokens.`;
    const remedy =
      limit < contextLength
        ? ` That is all that the cache holds, of the model's ${contextLength}; raise ${remedies.cacheSize}.`
        : '';
    throw new Failure(400, 'context_length_exceeded', message + remedy);
  }
  if (!(error instanceof TypeError || error instanceof RangeError)) throw error;
  const message = error.message.replace(/^(a key of )?(logitBias|toolChoice|maxTokens)\b/, (option) =>
    option.replace(/[A-Z]/, (letter) => `_${letter.toLowerCase()}`),
  );
  throw new Failure(400, 'invalid_request', message);
}

/** For the refusals of Fastify and of the application's hooks. */
const BY_STATUS: Partial<Record<number, string>> = {
  401: 'invalid_api_key',
  403: 'forbidden',
  429: 'rate_limit_exceeded',
};

/** A hook may give its error's status with `reply.code`, which is then `statusSoFar`. */
export function toFailure(error: unknown, remedies: Remedies, statusSoFar: number): Failure {
  if (error instanceof Failure) return error;
  if (error instanceof ZodError) {
    const faults = error.issues
      .slice(0, MAX_FAULTS)
      .map(({ path, message }) => invalid(path.join('.').slice(0, 200) || 'body', message));
    return new Failure(
      400,
      'invalid_request',
      faults.map(({ message }) => message).join('; '),
      faults[0]?.param,
    );
  }
  if (error instanceof WorkerDiedError) return new Failure(503, 'model_unavailable', remedies.deadModel);
  const { message, statusCode: status = statusSoFar } = Object(error) as Error & { statusCode?: number };
  const known = error instanceof PagewiseError ? BY_CODE[error.code] : undefined;
  if (known) return new Failure(...known, message.replace(/\bmaxBytes\b/, remedies.cacheSize));
  if (status === 413) return new Failure(413, 'request_too_large', `${message}; see ${remedies.bodySize}`);
  if (status === 415) return new Failure(415, 'invalid_request', 'content-type must be application/json');
  if (status >= 400 && status < 500)
    return new Failure(status, BY_STATUS[status] ?? 'invalid_request', message);
  return new Failure(Math.max(status, 500), 'internal_error', 'the server failed; its log says why');
}
