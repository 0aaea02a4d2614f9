import { PagewiseError } from 'pagewise';
import { ZodError } from 'zod';

export class RequestError extends Error {
  readonly statusCode: number;
  readonly code: string;

  constructor(statusCode: number, code: string, message: string) {
    super(message);
    this.statusCode = statusCode;
    this.code = code;
  }
}

const BY_CODE: Partial<Record<string, [status: number, code: string]>> = {
  BUSY: [429, 'queue_full'],
  CACHE_FULL: [400, 'context_length_exceeded'],
  CLOSED: [503, 'shutting_down'],
  // nginx's status for a client that has gone. Only logs and metrics see it.
  ABORTED: [499, 'client_gone'],
};

function classify(error: unknown): RequestError {
  if (error instanceof RequestError) return error;
  if (error instanceof ZodError) {
    const problems = error.issues
      .slice(0, 5)
      .map(({ path, message }) => `${path.join('.') || 'body'}: ${message}`);
    return new RequestError(400, 'invalid_request', problems.join('; '));
  }
  const { message, statusCode = 500 } = error as Error & { statusCode?: number };
  const known = error instanceof PagewiseError ? BY_CODE[error.code] : undefined;
  if (known) return new RequestError(...known, message);
  if (statusCode < 500) return new RequestError(statusCode, 'invalid_request', message);
  return new RequestError(500, 'internal_error', 'the server failed; its log says why');
}

/** Any failure as a status, and a body in OpenAI's form. */
export function describeError(error: unknown) {
  const { statusCode, code, message } = classify(error);
  const type = statusCode < 500 ? 'invalid_request_error' : 'server_error';
  return { statusCode, body: { error: { message, type, param: null, code } } };
}
